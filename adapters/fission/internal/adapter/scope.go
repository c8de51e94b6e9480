package adapter

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// Begin does the first steps of an adapter's Start: DeferStopped, and then StartSets.
func Begin(
	ctx context.Context, scope *lifecycle.Scope[string], host fission.StopListener, sets ...lifecycle.Subscriber[string],
) error {
	DeferStopped(scope, host)
	return StartSets(ctx, scope, host, sets...)
}

// DeferStopped has the stop call host's NamespaceStopped. Call it first, so that this cleanup runs
// last.
func DeferStopped(scope *lifecycle.Scope[string], host fission.StopListener) {
	scope.Defer(func(ctx context.Context) error {
		return host.NamespaceStopped(ctx, scope.Key(), lifecycle.CauseOf(ctx))
	})
}

// StartSets waits for the Sets to sync, and then calls NamespaceStarted if host is a
// fission.ScopeListener.
func StartSets(
	ctx context.Context, scope *lifecycle.Scope[string], host fission.StopListener, sets ...lifecycle.Subscriber[string],
) error {
	for _, set := range sets {
		if err := set.Start(ctx, scope); err != nil {
			return err
		}
	}
	if listener, ok := host.(fission.ScopeListener); ok {
		return listener.NamespaceStarted(ctx, scope)
	}
	return nil
}

// Follow calls receive for each object of the scope's namespace, and for each later change. It
// returns once receive has been called for the objects that exist. It drops LeftScope events, so no
// adapter can take the end of a watch for a deletion.
func Follow[T metav1.Object](
	ctx context.Context, scope *lifecycle.Scope[string], view *informerset.View[string, T],
	receive func(informerset.Event[string, T]),
) error {
	registration, err := view.HandleScope(scope, func(_ context.Context, e informerset.Event[string, T]) {
		if e.Type != informerset.LeftScope {
			receive(e)
		}
	})
	if err != nil {
		return err
	}
	return registration.Wait(ctx)
}

// ReportIfLong shows in status that a call to the host hangs, unless returned is called within 30
// seconds. topic must be the one under which the call's queue reports, so that the outcome of the
// call replaces the report.
func ReportIfLong(scope *lifecycle.Scope[string], topic string) (returned func()) {
	const longCall = 30 * time.Second
	reported := make(chan struct{})
	timer := time.AfterFunc(longCall, func() {
		defer close(reported)
		scope.Report(topic, fmt.Errorf("a call to the host has not returned in %v", longCall))
	})
	return func() {
		if !timer.Stop() {
			<-reported
		}
	}
}

// NilIfAbsent turns the NotFound of a lookup into a nil result.
func NilIfAbsent[T any](found T, err error) (T, error) {
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return found, err
}

// IsRetried reports whether a queue retries the call that returned err.
func IsRetried(err error) bool { return err != nil && !lifecycle.IsPermanent(err) }
