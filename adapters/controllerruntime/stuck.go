package controllerruntime

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
)

const (
	// stuckAfter is how long after any activity a terminating tenant is checked for stuck objects. It
	// gives the reconcilers time to remove their finalizers, and spaces the checks out.
	stuckAfter   = 3 * time.Second
	stuckWorkers = 2
	// probeTimeout bounds the request that shows whether the operator has lost its rights.
	probeTimeout = 5 * time.Second
)

// onTerminating starts the checks for stuck objects in a tenant whose namespace is being deleted.
func (t *Tenants) onTerminating(tenant *tenantRun) {
	tenant.isTerminating.Store(true)
	t.onActivity(tenant)
}

// reportStuck shows in a terminating tenant's status what keeps its namespace from going. Nothing
// else would, because a watch stays open when the rights behind it are deleted.
func (t *Tenants) reportStuck(ctx context.Context, namespace string) error {
	tenant, ok := t.running.Get(namespace)
	if !ok {
		return nil
	}
	if scope := tenant.reconcilers.Load(); scope != nil && scope.Context().Err() == nil {
		scope.Report("finalizers", t.whatIsStuck(ctx, tenant))
	}
	return nil
}

// whatIsStuck returns an error that names an object, if objects wait for a finalizer and there is a
// reason to think that it will stay: the operator has lost its rights, or the reconcile fails.
func (t *Tenants) whatIsStuck(ctx context.Context, tenant *tenantRun) error {
	all, _ := t.group.Collections(tenant.name)
	for _, collection := range all {
		// If the kind cannot be read, status already says so.
		waiting, _ := collection.Objects()
		waiting = slices.DeleteFunc(waiting, func(obj client.Object) bool { return !t.awaitsFinalizer(obj) })
		if len(waiting) == 0 {
			continue
		}
		why := refusalOf(ctx, collection)
		if why == nil {
			why = tenant.lastFailure()
		}
		if why == nil {
			continue
		}
		first := slices.MinFunc(waiting, func(a, b client.Object) int {
			return strings.Compare(a.GetName(), b.GetName())
		})
		what := fmt.Sprintf("%d objects of kind %s, such as", len(waiting), collection.Kind())
		if len(waiting) == 1 {
			what = fmt.Sprintf("1 object of kind %s,", collection.Kind())
		}
		return fmt.Errorf("the namespace is being deleted, and waits for %s %s with the finalizers %q: %w",
			what, first.GetName(), first.GetFinalizers(), t.withRemedy(why))
	}
	return nil
}

// withRemedy adds to a 403 in a terminating namespace how the operator can keep its rights there. It
// returns any other error as it is.
func (t *Tenants) withRemedy(err error) error {
	// Such a namespace also answers each create with a 403, which no right would change.
	lacksRights := apierrors.IsForbidden(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
	if !lacksRights {
		return err
	}
	remedy := "grant the rights to the finalized kinds in a ClusterRole"
	if !t.opts.holdsRights() {
		remedy += ", or set Options.Rights"
	}
	return fmt.Errorf("%w; %s", err, remedy)
}

// awaitsFinalizer reports whether obj is being deleted, and holds a finalizer of the operator's.
// Without Options.Finalizers, any finalizer may be the operator's.
func (t *Tenants) awaitsFinalizer(obj client.Object) bool {
	if obj.GetDeletionTimestamp() == nil || len(obj.GetFinalizers()) == 0 {
		return false
	}
	return len(t.opts.Finalizers) == 0 || hasAnyFinalizer(obj, t.opts.Finalizers)
}

// refusalOf returns the server's 403, if the operator has lost its rights to the objects.
func refusalOf(ctx context.Context, collection caches.Collection) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	objects, err := collection.Client()
	if err == nil {
		_, err = objects.List(ctx, metav1.ListOptions{Limit: 1})
	}
	if apierrors.IsForbidden(err) {
		return err
	}
	return nil
}
