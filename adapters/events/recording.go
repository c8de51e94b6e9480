package events

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// standbyPoll is how often a standby looks whether it leads. No key need change when it begins to.
const standbyPoll = 2 * time.Second

// topic is that of a recorder's panic, in the root scope.
const topic = "recording Events"

// A recording is one call of Record. Its observer fills the book, and its goroutine empties it.
type recording[K comparable] struct {
	lifecycle *lifecycle.Lifecycle[K]
	to        Recorder
	about     func(key K, version string) *corev1.ObjectReference
	wake      chan struct{}

	mu         sync.Mutex
	book       *book[K]
	wasStandby bool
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
	n := noticeOf(e.New)
	if n.reason == "" {
		return
	}
	wasUp := e.Old.Phase == lifecycle.Active || e.Old.Phase == lifecycle.Degraded
	n.isCrash = wasUp && e.New.Phase == lifecycle.Failed
	status, _ := r.lifecycle.Status(e.Key)
	n.object = r.about(e.Key, status.Version)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.book.note(e.Key, n)
}

// run blocks until ctx ends or stopped is closed.
func (r *recording[K]) run(ctx context.Context, stopped <-chan struct{}) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	defer r.lifecycle.Root().Report(topic, nil)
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

// recordDue returns when to call it again, or zero if nothing will be due.
func (r *recording[K]) recordDue() time.Time {
	if r.isStandingBy() {
		return time.Now().Add(standbyPoll)
	}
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
		r.lifecycle.Root().Report(topic, err)
	}
}

// isStandingBy drops what a standby would record, since it may take a key that fails on the leader for
// served. Once it leads, the Warnings that are true are due at once.
func (r *recording[K]) isStandingBy() bool {
	isStandby := r.lifecycle.Health().Standby
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case isStandby:
		r.book.backlog.clear()
	case r.wasStandby:
		r.book.warnAgain()
	}
	r.wasStandby = isStandby
	return isStandby
}

func (r *recording[K]) record(e *event[K]) {
	const longestName = 320 // bytes: a Secret's name and a namespace's
	if e.object == nil {
		return
	}
	if e.isRepeat() { // observers are not told when only a problem's text changes
		status, _ := r.lifecycle.Status(e.key)
		if status.Err == nil {
			return
		}
		e.err = status.Err
	}
	name := problems.Clip(errors.New(fmt.Sprint(e.key)), longestName)
	object := e.object.DeepCopy()
	if object.Name != name && object.FieldPath == "" {
		object.FieldPath = name // keys may share an object, and a recorder merges the Events of equal references
	}
	r.to.Event(object, e.eventType(), e.reason, e.message(name))
}
