package rights

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/gate"
)

const (
	// reportTime is how long the namespace controller gets to say what is left, from when it
	// has deleted the binding. Test clusters have none.
	reportTime = 30 * time.Second
	// A namespace that waits for something else is looked at less often as it gets older.
	shortestWait, longestWait = time.Second, 5 * time.Minute
)

// A stray is a namespace without a hold that may have to be released, and the reasons why.
type stray struct {
	pair
	left       bool // its key has been removed, and no hold saw to that
	deleted    bool // its binding is held, and is being deleted
	unfinished bool // a release has failed, perhaps after the binding had gone
}

// sweep releases the pair, or returns how long to wait before the next try.
func (st *stray) sweep(ctx context.Context) (wait time.Duration, err error) {
	found, err := st.read(ctx, gate.Request{Class: gate.Repair})
	switch {
	case apierrors.IsForbidden(err):
		return 0, nil // The program has no rights there, and may never have had any.
	case err != nil:
		return 0, err
	case !st.left && !isGoing(found.binding):
		return 0, st.finish(st.releaseFormerRole(ctx))
	}
	if found.isGoing() && st.holds(found.binding) && !st.isOfNoUse(found) {
		namespace, err := st.findNext(ctx, namespaceKind, "", st.namespace)
		if err != nil {
			return 0, err
		}
		if isGoing(namespace) && mayBeServed(namespace, found) {
			age := time.Since(namespace.GetDeletionTimestamp().Time)
			return min(max(age/4, shortestWait), longestWait), nil
		}
	}
	return 0, st.finish(errors.Join(st.release(ctx, found), st.releaseFormerRole(ctx)))
}

// finish notes the outcome of a release, and returns it.
func (st *stray) finish(err error) error {
	st.unfinished = err != nil
	return err
}

// mayBeServed reports whether another process could still need the rights in a terminating
// namespace. Desire cannot tell: a standby finds a namespace without its label Undesired, while the
// leader serves it until it is gone. So the pair is kept while the namespace controller reports
// anything else in the way, and waiting then delays nothing.
func mayBeServed(namespace object, found snapshot) bool {
	var typed corev1.Namespace
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(namespace.Object, &typed) // Without a status, reportTime decides.
	hasReport := false
	for _, condition := range typed.Status.Conditions {
		switch condition.Type {
		case corev1.NamespaceContentRemaining:
			hasReport = true
			if condition.Status == corev1.ConditionTrue && !namesOnlyRights(condition.Message) {
				return true
			}
		case corev1.NamespaceDeletionContentFailure, corev1.NamespaceDeletionDiscoveryFailure:
			if condition.Status == corev1.ConditionTrue { // The report may lack some kinds.
				return true
			}
		}
	}
	if hasReport {
		return false
	}
	return !isGoing(found.binding) || time.Since(found.binding.GetDeletionTimestamp().Time) < reportTime
}

// namesOnlyRights reads a message such as "Some resources are remaining: configmaps. has 2 resource
// instances, roles.rbac.authorization.k8s.io has 1 resource instances". It does not ask whose Roles
// they are, so that the Holders of two programs do not wait for each other.
func namesOnlyRights(message string) bool {
	const count = " has "
	return strings.Count(message, count) == strings.Count(message, ".rbac.authorization.k8s.io"+count)
}
