package informerset

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/internal/unread"
)

// Errors for use with errors.Is. None is ever a NotFound: they say that the
// answer is unknown, not that the object is gone.
var (
	// ErrNotWatched means that this replica does not want the key. Drop the work.
	ErrNotWatched = unread.ErrNotWatched
	// ErrNotSynced means that the key is, or may turn out to be, desired, but
	// is queued, starting or failed. Try again later.
	ErrNotSynced = unread.ErrNotSynced
	// ErrHeldElsewhere means that another replica holds the key. It comes with
	// ErrNotWatched from a read of that key, and with ErrNotSynced from ListAll.
	ErrHeldElsewhere = unread.ErrHeldElsewhere
)

var (
	errNilHandler = errors.New("the Handler is nil")
	errNoOwner    = errors.New("the Set has been neither registered on a Lifecycle nor given a key")
)

func notSynced(reason error) error {
	if reason == nil {
		return ErrNotSynced
	}
	return fmt.Errorf("%w: %w", ErrNotSynced, neverNotFound(reason))
}

// neverNotFound flattens the 404 for a kind that the server lacks, which would
// make apierrors.IsNotFound true of any error that wraps it.
func neverNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return errors.New(err.Error())
	}
	return err
}

// A startError marks a Set's own failure within a key's status, which also has
// those of its readers. Reads return the reason without the mark, so that errors
// neither nest nor pass one subscriber's Permanent on to another.
type startError[K comparable] struct {
	set    *Set[K]
	reason error
}

func (e startError[K]) Error() string { return fmt.Sprint(e.reason) }
func (e startError[K]) Unwrap() error { return e.reason }

// A reasonOf is a target for errors.As that takes one Set's startError.
type reasonOf[K comparable] struct{ startError[K] }

func (e startError[K]) As(target any) bool {
	asked, ok := target.(*reasonOf[K])
	ok = ok && asked.set == e.set
	if ok {
		asked.reason = e.reason
	}
	return ok
}
