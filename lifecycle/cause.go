package lifecycle

import "context"

// A Cause says why a scope stopped. It is what context.Cause returns for the
// scope's context. The zero Cause means that it has not stopped.
type Cause int

const (
	// CauseRemoved means that the key is no longer desired. Its tenant may still
	// exist: [Gone] says whether it was deleted.
	CauseRemoved Cause = iota + 1
	// CauseReplaced means that the tenant is gone and another has its key, as when
	// a namespace is deleted and created again.
	CauseReplaced
	// CauseFailed means that the subscriber, or one that it depends on,
	// failed. It will be started again.
	CauseFailed
	// CauseHandedOver means that the key lives on in another replica.
	CauseHandedOver
	// CauseShutdown means that the Lifecycle is ending. The key lives on.
	CauseShutdown
	// CauseRestarted means that the key will start again, and that its tenant may
	// be the same: a cluster has a new kubeconfig, or a namespace has a new UID with
	// no proof that the old one was deleted, as after a restore.
	CauseRestarted
)

// String returns a word or two, such as "removed".
func (c Cause) String() string {
	switch c {
	case CauseRemoved:
		return "removed"
	case CauseReplaced:
		return "replaced"
	case CauseFailed:
		return "failed"
	case CauseHandedOver:
		return "handed over"
	case CauseShutdown:
		return "shutdown"
	case CauseRestarted:
		return "restarted"
	}
	return "none"
}

// Error returns the same as String.
func (c Cause) Error() string { return c.String() }

// Is makes a Cause match context.Canceled, because net/http and others return a
// context's cause in place of its error.
func (c Cause) Is(target error) bool { return target == context.Canceled }

// A Departure says what became of a key's tenant. The zero Departure means that it
// has not left.
type Departure int

const (
	// Deselected means that the key is no longer desired, as when a label is
	// removed. The tenant and its data may well exist. It is also the Departure
	// when nothing proves another.
	Deselected Departure = iota + 1
	// Deleted means that the tenant is proven to be gone.
	Deleted
	// HandedOver means that another replica takes the key.
	HandedOver
	// Replaced means that the tenant is proven to be gone, and that another has its key.
	Replaced
)

// String returns a word or two, such as "deselected".
func (d Departure) String() string {
	switch d {
	case Deselected:
		return "deselected"
	case Deleted:
		return "deleted"
	case HandedOver:
		return "handed over"
	case Replaced:
		return "replaced"
	}
	return "none"
}

// A stop is why a run or a scope ends. Its zero value means that it does not.
type stop struct {
	cause     Cause
	departure Departure
}

// pack returns s as one word, which a Scope stores atomically.
func (s stop) pack() int32 {
	return int32(s.cause)<<8 | int32(s.departure) //nolint:gosec // a handful of values
}

// unpackStop is the inverse of pack.
func unpackStop(packed int32) stop {
	return stop{cause: Cause(packed >> 8), departure: Departure(packed & 0xff)}
}

// stop returns why the run of a key that departs as d ends.
func (d Departure) stop() stop {
	switch d {
	case HandedOver:
		return stop{cause: CauseHandedOver, departure: d}
	case Replaced:
		return stop{cause: CauseReplaced, departure: d}
	}
	return stop{cause: CauseRemoved, departure: d}
}

// isGone reports whether d is a proven deletion.
func (d Departure) isGone() bool { return d == Deleted || d == Replaced }
