package informerset

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Errors for use with errors.Is. Neither is ever a NotFound: they say that the
// answer is unknown, not that the object is gone.
var (
	// ErrNotWatched means that the key is not wanted. Drop the work.
	ErrNotWatched = errors.New("not watched")
	// ErrNotSynced means that the key is, or may turn out to be, wanted, but
	// is queued, starting or failed. Try again later.
	ErrNotSynced = errors.New("not synced")
)

var errNilHandler = errors.New("the Handler is nil")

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
