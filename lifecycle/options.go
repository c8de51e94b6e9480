package lifecycle

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// Options configure a Lifecycle. The zero value works.
type Options struct {
	// Removal says what happens to a key that its source deselects. The
	// default is DispatchRemove.
	Removal RemovalStrategy

	// StartTimeout ends the context of a Start that has gone this long without
	// progress. An informerset.Set makes progress while it waits for its turn to make
	// a request, receives a long list, or replays objects to its handlers. So the
	// context has no Deadline. The default is 2 minutes.
	StartTimeout time.Duration

	// StopTimeout bounds the context of each cleanup, and a stop that takes
	// longer is marked stuck. A call of offboard's Departed is marked stuck after the
	// same time, but its context has no deadline. The default is 20 seconds.
	StopTimeout time.Duration

	// ShutdownTimeout is how long Run waits for keys to stop before it returns
	// an error that names what is left. The default is 25 seconds.
	ShutdownTimeout time.Duration

	// MaxConcurrentStarts paces how many keys start at once. A key gives up
	// its slot after 250 ms, so hung keys cannot exhaust the limit, and as soon
	// as its Set waits for its turn to make a request. Stops are never limited.
	// Calls of offboard's Drain and Departed are paced in the same way,
	// with slots of their own. The default is 8.
	MaxConcurrentStarts int

	// Standby says that another replica may be the leader. Keys run all the same, but
	// are recorded, drained and departed only during a call of [Lifecycle.Lead].
	Standby bool

	// Logger receives the changes of keys. A problem is logged when it appears, changes
	// or heals, and hourly while it lasts. If the handler falls behind by 8,192 records
	// and two for each key, later ones are dropped and counted. The default logs nothing.
	Logger *slog.Logger
}

// A RemovalStrategy says what happens to a key that is [Deselected].
type RemovalStrategy int

const (
	// DispatchRemove stops the key.
	DispatchRemove RemovalStrategy = iota
	// TrackOnly keeps the key's subscribers running and marks it Retained, so
	// that selecting it again costs nothing. Deletion, a new version, Remove,
	// a handover and shutdown still stop it.
	TrackOnly
)

func (o Options) withDefaults() Options {
	o.StartTimeout = cmp.Or(o.StartTimeout, 2*time.Minute)
	o.StopTimeout = cmp.Or(o.StopTimeout, 20*time.Second)
	o.ShutdownTimeout = cmp.Or(o.ShutdownTimeout, 25*time.Second)
	o.MaxConcurrentStarts = cmp.Or(o.MaxConcurrentStarts, 8)
	return o
}

func (o Options) validate() error {
	switch {
	case o.Removal != DispatchRemove && o.Removal != TrackOnly:
		return fmt.Errorf("lifecycle: Options.Removal has the unknown value %d", o.Removal)
	case o.StartTimeout < 0:
		return errors.New("lifecycle: Options.StartTimeout is negative")
	case o.StopTimeout < 0:
		return errors.New("lifecycle: Options.StopTimeout is negative")
	case o.ShutdownTimeout < 0:
		return errors.New("lifecycle: Options.ShutdownTimeout is negative")
	case o.MaxConcurrentStarts < 0:
		return errors.New("lifecycle: Options.MaxConcurrentStarts is negative")
	}
	return nil
}
