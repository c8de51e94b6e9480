// Package unread holds the errors for a key that cannot be read. Package
// informerset exports them, and lifecycle/kit returns them too.
package unread

import (
	"errors"
	"fmt"
)

// Package informerset documents these errors, under the same names.
var (
	ErrNotWatched    = errors.New("not watched")
	ErrNotSynced     = errors.New("not synced")
	ErrHeldElsewhere = errors.New("held by another replica")
)

// Elsewhere returns the error for a key that another replica holds. It matches both ErrNotWatched
// and ErrHeldElsewhere.
func Elsewhere() error { return fmt.Errorf("%w: %w", ErrNotWatched, ErrHeldElsewhere) }
