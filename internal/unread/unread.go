// Package unread holds the errors for a key that cannot be read. Package
// informerset exports them, and lifecycle/kit returns them too.
package unread

import (
	"errors"
	"fmt"
)

// See informerset for their meanings.
var (
	ErrNotWatched    = errors.New("not watched")
	ErrNotSynced     = errors.New("not synced")
	ErrHeldElsewhere = errors.New("held by another replica")
)

// Elsewhere is the error for a key that another replica holds.
func Elsewhere() error { return fmt.Errorf("%w: %w", ErrNotWatched, ErrHeldElsewhere) }
