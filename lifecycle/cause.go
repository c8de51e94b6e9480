package lifecycle

import "context"

// A Cause says why a scope stopped. It is what context.Cause returns for the
// scope's context. The zero Cause means that it has not stopped.
type Cause int

const (
	// CauseRemoved means that the key is no longer wanted. It may still exist:
	// [DepartureOf] says whether it was deleted.
	CauseRemoved Cause = iota + 1
	// CauseReplaced means that the key has a new version, as when a namespace
	// is deleted and created again.
	CauseReplaced
	// CauseFailed means that the subscriber, or one that it depends on,
	// failed. It will be started again.
	CauseFailed
	// CauseHandedOver means that the key lives on in another replica.
	CauseHandedOver
	// CauseShutdown means that the Lifecycle is ending. The key lives on.
	CauseShutdown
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
	}
	return "none"
}

// Error returns the same as String.
func (c Cause) Error() string { return c.String() }

// Is makes a Cause match context.Canceled, because net/http and others return a
// context's cause in place of its error.
func (c Cause) Is(target error) bool { return target == context.Canceled }
