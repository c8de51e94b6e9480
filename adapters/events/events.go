// Package events records a Kubernetes Event when a key is served, fails, drains or is
// stuck, so that kubectl shows what happened to a tenant.
package events

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/lifecycle"
)

// The API server takes a note of up to 1 KiB.
const longestMessage = 1000

// A Recorder is the part of client-go's record.EventRecorder that is needed.
type Recorder interface {
	Event(object runtime.Object, eventType, reason, message string)
}

// Namespace says that a key's Events are about the namespace of its name. client-go
// records those in the namespace "default", so they need no right in the tenant.
func Namespace(key, version string) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: key, UID: types.UID(version)}
}

// Record records an Event each time that a key comes into one of these states, which are
// the Events' reasons: Served, Degraded, Failed, Draining, DrainStuck, Held and Stuck. A
// retry that changes nothing records none. about returns the object that they are about, or nil
// for no Event. Call Record before l runs; stop ends it.
func Record[K comparable](l *lifecycle.Lifecycle[K], to Recorder, about func(key K, version string) *corev1.ObjectReference) (stop func()) {
	type known struct{ reason, version string }
	last := map[K]known{} // an observer's calls do not overlap
	return l.Observe(func(e lifecycle.Event[K]) {
		if e.Subscriber != "" {
			return
		}
		if e.New.Phase == lifecycle.Stopped {
			delete(last, e.Key)
			return
		}
		now := last[e.Key]
		reason, message := describe(e.New)
		if reason == "" || reason == now.reason {
			return
		}
		if status, ok := l.Status(e.Key); ok && now.version == "" {
			now.version = status.Version
		}
		last[e.Key] = known{reason, now.version}
		eventType := corev1.EventTypeNormal
		if e.New.Err != nil {
			eventType, message = corev1.EventTypeWarning, message+": "+problems.Clip(e.New.Err, longestMessage-len(message))
		}
		if object := about(e.Key, now.version); object != nil {
			to.Event(object, eventType, reason, message)
		}
	})
}

// describe returns no reason for a state that will pass by itself.
func describe(s lifecycle.State) (reason, message string) {
	switch {
	case s.Stuck:
		return "Stuck", "A start, a stop or a departure has outlasted its deadline"
	case s.Held:
		return "Held", "The tenant is neither served nor drained"
	case s.Cause != 0:
	case s.Phase == lifecycle.Failed || s.Phase == lifecycle.Pending && s.Err != nil:
		return "Failed", "The tenant is not served"
	case s.Draining && s.Err != nil:
		return "DrainStuck", "The tenant's drain is in trouble"
	case s.Draining:
		return "Draining", "The tenant was deselected, and is served until its work is done"
	case s.Phase == lifecycle.Degraded:
		return "Degraded", "The tenant is served, with a problem"
	case s.Phase == lifecycle.Active:
		return "Served", "The tenant is served"
	}
	return "", ""
}
