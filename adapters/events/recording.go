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

const (
	// standbyPoll is how often a standby checks whether it leads. It has to poll, because observers
	// are called only when a key changes.
	standbyPoll = 2 * time.Second
	// panicTopic is the topic under which the root scope reports a recorder's panic.
	panicTopic = "recording Events"
	// longestName is in bytes. It has room for a Secret's name and a namespace's.
	longestName = 320
)

// A recording is one call of Record. Its observer gives the keys' changes to the tracker, and its
// goroutine gives the tracker's Events to the Recorder.
type recording[K comparable] struct {
	lifecycle *lifecycle.Lifecycle[K]
	to        Recorder
	about     func(key K, version string) *corev1.ObjectReference
	wake      chan struct{} // tells the goroutine that the tracker has changed

	mu         sync.Mutex
	tracker    *tracker[K]
	wasStandby bool
}

// observe receives the Lifecycle's changes. Only those of a whole key can get an Event.
func (r *recording[K]) observe(e lifecycle.Event[K]) {
	if e.Subscriber != "" {
		return
	}
	defer signals.Poke(r.wake)
	if e.New.Phase == lifecycle.Stopped {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.tracker.forget(e.Key)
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
	r.tracker.update(e.Key, n)
}

// run records Events as they become due. It blocks until ctx ends or stopped is closed.
func (r *recording[K]) run(ctx context.Context, stopped <-chan struct{}) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	defer r.lifecycle.Root().Report(panicTopic, nil)
	for ctx.Err() == nil {
		select {
		case <-stopped:
			return
		case <-ctx.Done():
			// One last round records the Events that the keys' stops have added.
		case <-r.wake:
		case <-timer.C:
		}
		timer.Stop()
		next := r.recordDue()
		if !next.IsZero() {
			timer.Reset(time.Until(next))
		}
	}
}

// recordDue records the Events that are due. It returns when to call it again, or zero if nothing
// will be due until a key changes.
func (r *recording[K]) recordDue() time.Time {
	isStandby := r.lifecycle.Health().Standby
	r.setStandby(isStandby)
	if isStandby {
		return time.Now().Add(standbyPoll)
	}
	for {
		r.mu.Lock()
		e, retryAt := r.tracker.take(time.Now())
		r.mu.Unlock()
		if e == nil {
			return retryAt
		}
		err := panics.Catch(func() error {
			r.record(e)
			return nil
		})
		r.lifecycle.Root().Report(panicTopic, err)
	}
}

// setStandby drops the Events of a standby, because a key that is served there may be failing on the
// leader. Once the standby leads, each key that is in trouble gets a Warning at once.
func (r *recording[K]) setStandby(isStandby bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case isStandby:
		r.tracker.backlog.clear()
	case r.wasStandby:
		r.tracker.warnAgain()
	}
	r.wasStandby = isStandby
}

// record gives e to the Recorder. That is user code, so the lock must not be held.
func (r *recording[K]) record(e *event[K]) {
	if e.object == nil {
		return
	}
	if e.isRepeat() {
		// Observers are not called when only a problem's text changes, so the status may have a newer one.
		status, _ := r.lifecycle.Status(e.key)
		if status.Err == nil {
			return
		}
		e.err = status.Err
	}
	name := problems.Clip(errors.New(fmt.Sprint(e.key)), longestName)
	object := e.object.DeepCopy()
	if object.Name != name && object.FieldPath == "" {
		// A recorder merges the Events of equal references. This keeps apart the keys that share an object.
		object.FieldPath = name
	}
	r.to.Event(object, e.eventType(), e.reason, e.message(name))
}
