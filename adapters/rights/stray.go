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
	// reportTimeout is how long the namespace controller gets to report what is left in a namespace,
	// from when it has deleted the binding. A test cluster has no such controller, and never reports.
	reportTimeout = 30 * time.Second
	// shortestWait is the shortest time between two looks at a terminating namespace that waits for
	// something else.
	shortestWait = time.Second
	// longestWait is the longest time between two looks at any deletion.
	longestWait = 5 * time.Minute
)

// nextLook returns how long to wait before another look at an object that is being deleted. That grows with
// the age of the deletion, so one that is stuck costs few requests.
func nextLook(deleted object, shortest time.Duration) time.Duration {
	age := time.Since(deleted.GetDeletionTimestamp().Time)
	return min(max(age/4, shortest), longestWait)
}

// A stray is a pair that no hold looks after, and that may have to be released. Its flags are the reasons.
type stray struct {
	pair
	keyRemoved     bool // the key has been removed while no hold ran
	bindingDeleted bool // the binding has the finalizer, and is being deleted
	releaseFailed  bool // a release has failed, perhaps after the binding had gone
}

func (st *stray) hasReason() bool { return st.keyRemoved || st.bindingDeleted || st.releaseFailed }

// sweep releases what is no longer needed. If the pair must be kept for now, it returns how long to wait
// before the next try. A read that the server refuses is an error only if needsRetry is set.
func (st *stray) sweep(ctx context.Context, needsRetry bool) (wait time.Duration, err error) {
	found, err := st.read(ctx, gate.Request{Class: gate.Repair})
	switch {
	case apierrors.IsForbidden(err) && !needsRetry:
		// The program has no rights there, and may never have had any.
		return 0, nil
	case err != nil:
		return 0, err
	case !st.keyRemoved && !isBeingDeleted(found.binding):
		// The binding is gone or is to stay, so at most a former Role is left to release.
		err = st.releaseFormerRole(ctx)
		st.releaseFailed = err != nil
		return 0, err
	}

	protectsRights := st.hasFinalizer(found.binding) && !st.isOfNoUse(found)
	if found.isBeingDeleted() && protectsRights {
		namespace, err := st.findUrgently(ctx, namespaceKind, "", st.namespace)
		if err != nil {
			return 0, err
		}
		if isBeingDeleted(namespace) && mayBeServed(namespace, found) {
			return nextLook(namespace, shortestWait), nil
		}
	}
	err = errors.Join(st.release(ctx, found), st.releaseFormerRole(ctx))
	st.releaseFailed = err != nil
	return 0, err
}

// mayBeServed reports whether another process could still need the rights in a terminating namespace.
// Lifecycle.Desire cannot tell: a standby finds a namespace without its label Undesired, while the leader
// serves it until it is gone. So the pair is kept for as long as the namespace controller reports anything
// else in the way. The namespace could not go yet anyway, so that delays nothing.
func mayBeServed(namespace object, found snapshot) bool {
	var typed corev1.Namespace
	// A status that cannot be converted counts as no report.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(namespace.Object, &typed)
	hasReport := false
	for _, condition := range typed.Status.Conditions {
		switch condition.Type {
		case corev1.NamespaceContentRemaining:
			hasReport = true
			if condition.Status == corev1.ConditionTrue && !namesOnlyRights(condition.Message) {
				return true
			}
		case corev1.NamespaceDeletionContentFailure, corev1.NamespaceDeletionDiscoveryFailure:
			// After such a failure, the report may lack some kinds.
			if condition.Status == corev1.ConditionTrue {
				return true
			}
		}
	}
	if hasReport {
		return false
	}
	return !isBeingDeleted(found.binding) || time.Since(found.binding.GetDeletionTimestamp().Time) < reportTimeout
}

// namesOnlyRights reports whether only RBAC objects are left, by a message such as "Some resources are
// remaining: configmaps. has 2 resource instances, roles.rbac.authorization.k8s.io has 1 resource instances".
// It does not ask whose they are, so that the Holders of two programs do not wait for each other.
func namesOnlyRights(message string) bool {
	const count = " has "
	return strings.Count(message, count) == strings.Count(message, ".rbac.authorization.k8s.io"+count)
}
