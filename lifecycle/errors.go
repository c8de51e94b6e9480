package lifecycle

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tenure/tenure/internal/problems"
)

// Errors for use with errors.Is.
var (
	// ErrRemoved means that the key was removed before Add saw it Active.
	ErrRemoved = errors.New("key was removed")
	// ErrShutdown means that the Lifecycle is shutting down, or has.
	ErrShutdown = errors.New("lifecycle is shut down")
	// ErrSelfWait means that a callback asked to wait for something that waits
	// for the callback. Add and Remove have recorded the change all the same.
	ErrSelfWait = errors.New("a callback cannot wait for its own key")
	// ErrSourceOwned means that Add or Remove contradicted a Source. To have
	// both, put a manual source in the resolver's union.
	ErrSourceOwned = errors.New("a source decides which keys are desired")
	// ErrNameReused means that Scope.Confirm has found that the key's name now belongs
	// to another tenant. The scope stops once the source has reported that.
	ErrNameReused = errors.New(
		"the tenant has been deleted and another has its name, which the source has yet to report")
	// ErrStopped means that Scope.Do was called after the scope's stop began.
	ErrStopped = errors.New("scope has stopped")
)

var (
	errEmptyKey = errors.New("the key is empty, which Kubernetes clients read as all namespaces")
	errStuck    = errors.New("still running after its deadline")
)

// Permanent marks err as not worth retrying. From Start or Scope.Go it leaves
// the subscriber Failed until a new version or Resync. From a cleanup it gives
// that cleanup up and lets the stop go on. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// IsPermanent reports whether err, or an error that it wraps, came from
// Permanent.
func IsPermanent(err error) bool { return errors.As(err, new(permanentError)) }

// A permanentError is the mark that Permanent puts on an error.
type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Mark implements [problems.Mark], so that an error stays permanent when its text is cut.
func (permanentError) Mark(err error) error { return permanentError{err} }

// A keyError names the key that an error is about. It formats lazily, because it may be built under
// the Lifecycle's lock, and a key's String and a cause's Error are user code.
type keyError[K comparable] struct {
	key K
	err error
}

func (e *keyError[K]) Error() string { return fmt.Sprintf("key %v: %v", e.key, e.err) }
func (e *keyError[K]) Unwrap() error { return e.err }

// subscriberError names the subscriber that err is about. It too formats lazily.
func subscriberError(name string, err error) error { return problems.About("subscriber "+name, err) }

// describeUnfinished names the subscribers that are starting, stopping or failed, for the error of a
// wait that gave up. It calls user code, so the lock must not be held.
func (s Status[K]) describeUnfinished() string {
	var parts []string
	for _, sub := range s.Subscribers {
		if sub.Phase != Starting && sub.Phase != Stopping && sub.Phase != Failed {
			continue
		}
		part := fmt.Sprintf("subscriber %s is %v", sub.Name, sub.Phase)
		if sub.Err != nil {
			part += fmt.Sprintf(" (%v)", sub.Err)
		}
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return fmt.Sprintf("key %v is %v", s.Key, s.Phase)
	}
	return fmt.Sprintf("key %v: %s", s.Key, strings.Join(parts, ", "))
}
