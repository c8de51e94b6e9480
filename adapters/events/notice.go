package events

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/lifecycle"
)

// The API server takes a note of up to 1 KiB.
const longestMessage = 1000

const served = "Served"

// A notice is what an Event would say of a key's state. The zero value says nothing.
type notice struct {
	reason    string
	predicate string // of a sentence whose subject is the key
	err       error  // nil unless it is a Warning
	isCrash   bool   // the key has failed while it ran
	object    *corev1.ObjectReference
}

// noticeOf says nothing of a state that will pass by itself.
func noticeOf(s lifecycle.State) notice {
	n := notice{err: s.Err}
	switch {
	case s.Stuck:
		n.reason, n.predicate = "Stuck", "has a start, a stop or a departure that has outlasted its deadline"
	case s.Held:
		n.reason, n.predicate = "Held", "is neither served nor drained"
	case s.Phase == lifecycle.Stopping && s.Err != nil && !s.NextRetry.IsZero():
		n.reason, n.predicate = "StopFailed", "has a cleanup or a departure that has failed"
	case s.Cause != 0:
		return notice{}
	case s.Phase == lifecycle.Failed || s.Phase == lifecycle.Pending && s.Err != nil:
		n.reason, n.predicate = "Failed", "is not served"
	case s.Draining && s.Err != nil:
		n.reason, n.predicate = "DrainStuck", "has a drain that is in trouble"
	case s.Draining:
		n.reason, n.predicate = "Draining", "was deselected, and is served until its work is done"
	case s.Phase == lifecycle.Degraded:
		n.reason, n.predicate = "Degraded", "is served, with a problem"
	case s.Phase == lifecycle.Active:
		n.reason, n.predicate = served, "is served"
	default:
		return notice{}
	}
	return n
}

func (n notice) isWarning() bool { return n.err != nil }

func (n notice) eventType() string {
	if n.isWarning() {
		return corev1.EventTypeWarning
	}
	return corev1.EventTypeNormal
}

// message names the key, because the Event's object may be one that many keys share.
func (n notice) message(name string) string {
	message := fmt.Sprintf("The tenant %s %s", name, n.predicate)
	if n.isWarning() {
		message += ": " + problems.Clip(n.err, longestMessage-len(message))
	}
	return strings.ReplaceAll(message, "\n", " ") // kubectl shows it in a table
}
