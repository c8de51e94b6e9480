package listwatch

import (
	"errors"
	"fmt"
)

// ErrUnwatched is the trouble of a loop whose list has succeeded, and whose watch was then
// forbidden. Each retry lists again, so the longest backoff is how late a change can be.
var ErrUnwatched = errors.New(
	`the account may list but not watch, so each change is noticed up to 30 seconds late; grant the verb "watch"`)

// unwatched wraps the 403 of a watch that follows a list in ErrUnwatched.
//
// It also counts that list as the first sync, as pendingWatch.connected does when no trouble came
// before it. Otherwise one failed or slow request at boot would keep the Sink from ever syncing.
func (l *loop[L, I]) unwatched(forbidden error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hasServer && !l.hasSynced {
		l.reportLocked(healthy, nil)
	}
	return fmt.Errorf("%w: %w", ErrUnwatched, forbidden)
}
