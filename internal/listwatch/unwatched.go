package listwatch

import (
	"errors"
	"fmt"
)

// ErrUnwatched is the trouble of a loop whose list has succeeded, and whose watch was then
// forbidden. Each retry lists again, so the longest backoff is how late a change can be.
var ErrUnwatched = errors.New(`the account may list but not watch, so each change is noticed up to 30 seconds late; grant the verb "watch"`)

// unwatched explains the 403 of a watch that follows a list.
//
// That list counts as the first sync, as it does in opening.connected when no trouble came before
// it. Otherwise one failed or slow request at boot would keep the Sink from ever syncing.
func (l *loop[L, I]) unwatched(forbidden error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isReal && !l.hasSynced {
		l.tellLocked(healthy, nil)
	}
	return fmt.Errorf("%w: %w", ErrUnwatched, forbidden)
}
