package fission

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/lifecycle"
)

// Namespaces returns the namespaces that the component runs in, in no order. One that is still
// syncing, has failed or is stopping is not among them.
func (d *Driver) Namespaces() (names []string) {
	for name, scope := range d.scopes.All() {
		if scope.Context().Err() == nil {
			names = append(names, name)
		}
	}
	return names
}

// Do calls f, such as for a request, if the component runs in the namespace. The stop
// cancels f's context and waits for f. Otherwise Do fails without calling f, with
// informerset.ErrNotWatched, informerset.ErrNotSynced or lifecycle.ErrStopped.
func (d *Driver) Do(ctx context.Context, namespace string, f func(ctx context.Context) error) error {
	scope, err := d.scopes.Find(namespace)
	if err != nil {
		return err
	}
	return scope.Do(ctx, f)
}

// Go takes the place of a go statement. It calls f on a goroutine that the
// namespace's stop cancels and waits for, and reports false without calling f unless
// the component runs there. A panic restarts the component in that namespace alone.
func (d *Driver) Go(namespace string, f func(ctx context.Context)) (started bool) {
	scope, _ := d.scopes.Get(namespace)
	return goIn(scope, f)
}

// goIn calls f on a goroutine of scope. It reports false if scope is nil or is stopping.
func goIn(scope *lifecycle.Scope[string], f func(ctx context.Context)) (started bool) {
	if scope == nil || scope.Context().Err() != nil {
		return false
	}
	return scope.Go(func(ctx context.Context) error {
		f(ctx)
		return nil
	})
}

// Every is a ticker. After each interval it calls f for each namespace that the
// component runs in, as Do does. The calls are concurrent, and a namespace whose last
// call has not returned is skipped. An error or a panic shows in that namespace's
// status under name, until a call succeeds.
//
// Every blocks until ctx ends and its calls have returned. Only bad arguments make it fail.
func (d *Driver) Every(
	ctx context.Context, name string, interval time.Duration, f func(ctx context.Context, namespace string) error,
) error {
	if interval <= 0 || f == nil {
		return fmt.Errorf("%s: the ticker %q needs a function and an interval above zero", d.name, name)
	}
	// busy holds the scopes that have a call in flight.
	var busy sync.Map
	var calls sync.WaitGroup
	defer calls.Wait()
	for backoff.Sleep(ctx, interval) {
		for _, scope := range d.scopes.All() {
			_, isBusy := busy.LoadOrStore(scope, true)
			if isBusy {
				continue
			}
			calls.Go(func() {
				defer busy.Delete(scope)
				tick(ctx, scope, name, f)
			})
		}
	}
	return nil
}

// tick calls f once in scope, and reports the result under name unless the call was interrupted.
func tick(ctx context.Context, scope *lifecycle.Scope[string], name string, f func(context.Context, string) error) {
	// Do fails only if the namespace has stopped, which leaves nothing to report.
	_ = scope.Do(ctx, func(ctx context.Context) error {
		err := panics.Catch(func() error { return f(ctx, scope.Key()) })
		if !Interrupted(ctx) {
			scope.Report(name, err)
		}
		return nil
	})
}

// Interrupted tells a stop from a failure. It reports whether the work behind ctx was
// cancelled: its namespace is stopping, or its caller has cancelled it. An error
// then says nothing about the objects that the work was making, so leave them alone.
// A deadline that has passed is a failure.
func Interrupted(ctx context.Context) bool {
	return lifecycle.CauseOf(ctx) != 0 || errors.Is(ctx.Err(), context.Canceled)
}
