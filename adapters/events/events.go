// Package events records a Kubernetes Event when a key is served, fails, drains or is
// stuck, so that kubectl shows what happened to a tenant.
package events

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/lifecycle"
)

// Namespace says that a key's Events are about the namespace of its name. client-go
// records those in the namespace "default", so they need no right in the tenant.
func Namespace(key, version string) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: key, UID: types.UID(version)}
}

// Record records an Event when a key comes into one of these states, which are the Events'
// reasons: Served, Degraded, Failed, Draining, DrainStuck, Held, StopFailed and Stuck. It records
// another if the problem changes, and repeats a Warning every 30 minutes while it is true. A retry
// that fails as the last did records none, and a key that flaps gets them less and less often.
//
// A recorder drops what it cannot keep up with, so it is given 100 Events at once and then 5 a
// second, Warnings first. An Event that says only that a key has started is left out if it would
// have to wait for a minute. A standby records none.
//
// about returns the object that a key's Events are about, or nil for no Event. Call Record before
// l runs. It works in l's root scope, until that stops or stop is called.
func Record[K comparable](
	l *lifecycle.Lifecycle[K], to Recorder, about func(key K, version string) *corev1.ObjectReference,
) (stop func()) {
	r := &recording[K]{lifecycle: l, to: to, about: about, tracker: newTracker[K](), wake: make(chan struct{}, 1)}
	stopObserving := l.Observe(r.observe)
	stopped := make(chan struct{})
	l.Root().Go(func(ctx context.Context) error {
		r.run(ctx, stopped)
		return nil
	})
	return sync.OnceFunc(func() {
		stopObserving()
		close(stopped)
	})
}
