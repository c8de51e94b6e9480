package informerset

import (
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/lifecycle"
)

// An EventType says what happened to an object.
type EventType int

// An object's events are Added, any number of Updated, and then exactly one of
// Deleted and LeftScope. Shutdown sends neither.
const (
	// Added means that the handler has not received the object before.
	Added EventType = iota + 1
	// Updated means that the object has changed, or is sent again by a resync or by View.Replay.
	Updated
	// Deleted means that the object is gone from the cluster, or no longer
	// matches the Feed's selectors.
	Deleted
	// LeftScope means that the object is no longer watched. It may well still
	// exist, so forget it, but delete nothing that it owns.
	LeftScope
)

// String returns the constant's name.
func (t EventType) String() string {
	if t < Added || t > LeftScope {
		return "EventType(" + strconv.Itoa(int(t)) + ")"
	}
	return [...]string{"Added", "Updated", "Deleted", "LeftScope"}[t-Added]
}

// An Event says what happened to one object.
type Event[K comparable, T metav1.Object] struct {
	// Type says what happened.
	Type EventType
	// Key is the key that the object belongs to. With Options.Alias, it is the mapped key.
	Key K
	// Object is the new version, or the last one for Deleted and LeftScope. It is shared with other
	// readers, and must not be changed.
	Object T
	// Old is the version that the handler received before. It is set only for Updated.
	Old T
	// Initial marks an Added for an object that was in the cache before the handler's first event
	// in this key.
	Initial bool
	// Replayed marks an Updated that View.Replay has asked for. If the backlog was coalesced, the
	// event may carry a real change too.
	Replayed bool
	// Cause says why the object is no longer watched. It is set only for LeftScope.
	Cause lifecycle.Cause
}
