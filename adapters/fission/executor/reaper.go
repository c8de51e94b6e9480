package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
)

const (
	defaultReapInterval = 5 * time.Second
	// shortestIdle is the least time for which a service must go unused to be idle, whatever its
	// timeout.
	shortestIdle = 5 * time.Second
)

// A Reapable is an executor type that can free what is idle.
type Reapable interface {
	// ReapIdle frees what is idle in one namespace. It should decide from its caches, and queue
	// slow work rather than wait for it.
	ReapIdle(ctx context.Context, namespace string) error
}

// ReapOptions configure Reap. The zero value works.
type ReapOptions struct {
	// Interval is the pause between rounds, and bounds the context of each
	// call. The default is 5 seconds.
	Interval time.Duration
	// Logger is told of namespaces that fail. The default logs nothing.
	Logger *slog.Logger
}

// Reap is the idle object reaper of one executor type, and blocks until ctx
// ends. Each round visits the namespaces that live returns: usually a resolver's
// Snapshot, which drops a namespace before its teardown. One that fails or
// panics does not end the round. Only bad arguments make Reap return an error.
func Reap(ctx context.Context, live func() []string, t Reapable, opts ReapOptions) error {
	if live == nil || t == nil || opts.Interval < 0 {
		return errors.New(
			"executor: Reap needs the live namespaces, an executor type and an interval that is not negative")
	}
	interval := cmp.Or(opts.Interval, defaultReapInterval)
	for backoff.Sleep(ctx, interval) {
		for _, namespace := range live() {
			if ctx.Err() != nil {
				break
			}
			err := panics.Catch(func() error {
				ctx, cancel := context.WithTimeout(ctx, interval)
				defer cancel()
				return t.ReapIdle(ctx, namespace)
			})
			// A namespace that is starting or has just left has nothing to reap.
			isNotServed := errors.Is(err, informerset.ErrNotSynced) || errors.Is(err, informerset.ErrNotWatched)
			hasFailed := err != nil && !isNotServed && ctx.Err() == nil
			if hasFailed && opts.Logger != nil {
				opts.Logger.WarnContext(ctx, "reaping failed", "namespace", namespace, "err", err)
			}
		}
	}
	return nil
}

// ReapIntervalFromEnv reads whole seconds from the type's own variable, such as
// POOLMGR_OBJECT_REAPER_INTERVAL, or else from OBJECT_REAPER_INTERVAL. Without
// either it returns the default.
func ReapIntervalFromEnv(getenv func(string) string, t fission.ExecutorType) (time.Duration, error) {
	const general = "OBJECT_REAPER_INTERVAL"
	for _, variable := range []string{strings.ToUpper(string(t)) + "_" + general, general} {
		if text := strings.TrimSpace(getenv(variable)); text != "" {
			seconds, err := strconv.ParseInt(text, 10, 32)
			if err != nil || seconds <= 0 {
				return 0, fmt.Errorf("%s: want a whole number of seconds above zero, got %q", variable, text)
			}
			return time.Duration(seconds) * time.Second, nil
		}
	}
	return defaultReapInterval, nil
}

// IsIdle reports whether s has gone unused for the idle timeout of fn, its
// function's current version. fallback applies if fn sets none, or is nil.
func (s Service) IsIdle(fn *fission.Function, fallback time.Duration) bool {
	unused := time.Since(s.LastUsed)
	if s.InUse > 0 || unused < shortestIdle {
		return false
	}
	if fn != nil && fn.Spec.IdleTimeout != nil {
		return unused.Seconds() >= float64(*fn.Spec.IdleTimeout)
	}
	return unused >= fallback
}
