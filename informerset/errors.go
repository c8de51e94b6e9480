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
	// ErrNotWatched means that the key is not desired on this replica, or that the kind is not
	// watched in it. Drop the work.
	ErrNotWatched = unread.ErrNotWatched
	// ErrNotSynced means that the key is, or may turn out to be, desired, but
	// is queued, starting or failed. Try again later.
	ErrNotSynced = unread.ErrNotSynced
	// ErrHeldElsewhere means that another replica holds the key. It comes with
	// ErrNotWatched from a read of that key, and with ErrNotSynced from ListAll.
	ErrHeldElsewhere = unread.ErrHeldElsewhere
)

var (
	errNilArgument = errors.New("the Feed was given a nil argument")
	errNilHandler  = errors.New("the Handler is nil")
	errFeedStuck   = errors.New(
		"its feed has not returned; a request that is in a credential plugin cannot be cancelled")
	errNoOwner = errors.New("the Set has been neither registered on a Lifecycle nor given a key")
)

// notSynced returns ErrNotSynced with its reason, which may be nil.
func notSynced(reason error) error {
	if reason == nil {
		return ErrNotSynced
	}
	return fmt.Errorf("%w: %w", ErrNotSynced, neverNotFound(reason))
}

// neverNotFound keeps only the text of a 404, such as that for a kind which the server lacks.
// Otherwise apierrors.IsNotFound would be true of any error that wraps it, and a caller would take
// the object for deleted.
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

// A startErrorTarget is a target for errors.As that matches only the startError of the Set that it
// names.
type startErrorTarget[K comparable] struct{ startError[K] }

// As gives the reason to a startErrorTarget for the same Set.
func (e startError[K]) As(target any) bool {
	own, ok := target.(*startErrorTarget[K])
	if !ok || own.set != e.set {
		return false
	}
	own.reason = e.reason
	return true
}
