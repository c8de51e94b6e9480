// Package events records a Kubernetes Event when a key is served, fails, drains or is
// stuck, so that kubectl shows what happened to a tenant.
package events

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// Namespace says that a key's Events are about the namespace of its name. client-go
// records those in the namespace "default", so they need no right in the tenant.
func Namespace(key, version string) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: key, UID: types.UID(version)}
}

// Record records an Event when a key comes into one of these states, which are the Events'
// reasons: Served, Degraded, Failed, Draining, DrainStuck, Held and Stuck. It records another if
// the problem changes, and repeats a Warning every 30 minutes while it is true. A retry that fails
// as the last did records none, and a key that flaps gets them less and less often.
//
// A recorder drops what it cannot keep up with, so it is given 100 Events at once and then 5 a
// second, Warnings first. An Event that says only that a key has started is left out if it would
// have to wait for a minute.
//
// about returns the object that a key's Events are about, or nil for no Event. Call Record before
// l runs. It works in l's root scope, until that stops or stop is called.
func Record[K comparable](l *lifecycle.Lifecycle[K], to Recorder, about func(key K, version string) *corev1.ObjectReference) (stop func()) {
	r := &recording[K]{lifecycle: l, to: to, about: about, book: newBook[K](), wake: make(chan struct{}, 1)}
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

// A recording is one call of Record. Its observer fills the book, and its goroutine empties it.
type recording[K comparable] struct {
	lifecycle *lifecycle.Lifecycle[K]
	to        Recorder
	about     func(key K, version string) *corev1.ObjectReference
	wake      chan struct{}

	mu   sync.Mutex
	book *book[K]
}

func (r *recording[K]) observe(e lifecycle.Event[K]) {
	if e.Subscriber != "" {
		return
	}
	defer signals.Poke(r.wake)
	if e.New.Phase == lifecycle.Stopped {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.book.forget(e.Key)
		return
	}
	if isRetrying(e) {
		return
	}
	n := noticeOf(e.New)
	status, _ := r.lifecycle.Status(e.Key)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.book.note(e.Key, status.Version, n)
}

// run blocks until ctx ends or stopped is closed.
func (r *recording[K]) run(ctx context.Context, stopped <-chan struct{}) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		select {
		case <-stopped:
			return
		case <-ctx.Done(): // one more round records what the keys' stops have brought
		case <-r.wake:
		case <-timer.C:
		}
		timer.Stop()
		if next := r.recordDue(); !next.IsZero() {
			timer.Reset(time.Until(next))
		}
	}
}

// recordDue returns when the next Event will be due, or zero if there is none.
func (r *recording[K]) recordDue() time.Time {
	for {
		r.mu.Lock()
		e, next := r.book.take(time.Now())
		r.mu.Unlock()
		if e == nil {
			return next
		}
		err := panics.Catch(func() error {
			r.record(e)
			return nil
		})
		r.lifecycle.Root().Report("recording Events", err)
	}
}

func (r *recording[K]) record(e *event[K]) {
	const longestName = 320 // bytes: a Secret's name and a namespace's
	object := r.about(e.key, e.version)
	if object == nil {
		return
	}
	name := problems.Clip(errors.New(fmt.Sprint(e.key)), longestName)
	if object.Name != name && object.FieldPath == "" {
		// Keys may share an object, and a recorder merges the Events of equal references.
		object = object.DeepCopy()
		object.FieldPath = name
	}
	r.to.Event(object, e.eventType(), e.reason, e.message(name))
}
