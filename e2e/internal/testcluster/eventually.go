package testcluster

import (
	"context"
	"fmt"
	"time"
)

// patience is long so that a busy machine fails no test. Only a failure uses it up.
const patience = time.Minute

// Eventually calls check until it returns nil. After a minute, or when ctx
// ends, it gives up and returns check's last error.
func Eventually(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	delay := time.Millisecond
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting (%w): %w", ctx.Err(), err)
		case <-time.After(delay):
		}
		delay = min(2*delay, 50*time.Millisecond)
	}
}
