package events

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/lifecycle"
)

// longestMessage is in bytes. The API server takes a note of up to 1 KiB.
const longestMessage = 1000

const reasonServed = "Served"

// A notice is what an Event would say of a key's state. The zero value says nothing.
type notice struct {
	reason    string
	predicate string // the words that follow "The tenant X" in the message
	err       error  // nil unless the Event is a Warning
	isCrash   bool   // the key has failed while it ran
	object    *corev1.ObjectReference
}

// noticeOf describes a key's state. It returns the zero notice for a state that will pass by itself,
// such as an ordinary start or stop.
func noticeOf(s lifecycle.State) notice {
	saying := func(reason, predicate string) notice {
		return notice{reason: reason, predicate: predicate, err: s.Err}
	}
	hasErr := s.Err != nil
	switch {
	case s.Stuck:
		return saying("Stuck", "has a start, a stop or a departure that has outlasted its deadline")
	case s.Held:
		return saying("Held", "is neither served nor drained")
	case s.Phase == lifecycle.Stopping && hasErr && !s.NextRetry.IsZero():
		return saying("StopFailed", "has a cleanup or a departure that has failed")
	case s.Cause != 0:
		// The key is stopping, or has just stopped.
		return notice{}
	case s.Phase == lifecycle.Failed, s.Phase == lifecycle.Pending && hasErr:
		return saying("Failed", "is not served")
	case s.Draining && hasErr:
		return saying("DrainStuck", "has a drain that is in trouble")
	case s.Draining:
		return saying("Draining", "was deselected, and is served until its work is done")
	case s.Phase == lifecycle.Degraded:
		return saying("Degraded", "is served, with a problem")
	case s.Phase == lifecycle.Active:
		return saying(reasonServed, "is served")
	default:
		return notice{}
	}
}

func (n notice) isWarning() bool { return n.err != nil }

func (n notice) eventType() string {
	if n.isWarning() {
		return corev1.EventTypeWarning
	}
	return corev1.EventTypeNormal
}

// message returns the Event's text. That names the key, because many keys may share the Event's object.
func (n notice) message(name string) string {
	message := fmt.Sprintf("The tenant %s %s", name, n.predicate)
	if n.isWarning() {
		message += ": " + problems.Clip(n.err, longestMessage-len(message))
	}
	// The message must be one line, because kubectl shows it in a table.
	return strings.ReplaceAll(message, "\n", " ")
}
