package controllerruntime

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
)

const (
	// stuckAfter gives the reconcilers time to remove their finalizers, and spaces the looks out.
	stuckAfter   = 3 * time.Second
	stuckWorkers = 2
	probeTimeout = 5 * time.Second
)

func (t *Tenants) onTerminating(tenant *tenantRun) {
	tenant.isTerminating.Store(true)
	t.onActivity(tenant)
}

func (r *tenantRun) lastFailure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failure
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

// whatIsStuck returns nil unless objects wait for a finalizer, and there is a reason to think that
// it will stay. Without Options.Finalizers, any finalizer may be the operator's.
func (t *Tenants) whatIsStuck(ctx context.Context, tenant *tenantRun) error {
	all, _ := t.group.Collections(tenant.name)
	slices.SortFunc(all, func(a, b caches.Collection) int { return strings.Compare(a.Kind(), b.Kind()) })
	for _, s := range all {
		waiting, _ := s.Objects() // status has a kind that cannot be read
		waiting = slices.DeleteFunc(waiting, func(obj client.Object) bool { return !t.awaitsFinalizer(obj) })
		if len(waiting) == 0 {
			continue
		}
		why := refusalOf(ctx, s)
		if why == nil {
			why = tenant.lastFailure()
		}
		if why != nil {
			first := slices.MinFunc(waiting, func(a, b client.Object) int { return strings.Compare(a.GetName(), b.GetName()) })
			return fmt.Errorf("the namespace is being deleted, and waits for %d objects of kind %s, such as %s with the finalizers %q: %w",
				len(waiting), s.Kind(), first.GetName(), first.GetFinalizers(), why)
		}
	}
	return nil
}

func (t *Tenants) awaitsFinalizer(obj client.Object) bool {
	if obj.GetDeletionTimestamp() == nil || len(obj.GetFinalizers()) == 0 {
		return false
	}
	return len(t.opts.Finalizers) == 0 || hasAnyFinalizer(obj, t.opts.Finalizers)
}

// refusalOf returns the server's 403, if the operator has lost its rights to the objects.
func refusalOf(ctx context.Context, s caches.Collection) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	objects, err := s.Client()
	if err == nil {
		_, err = objects.List(ctx, metav1.ListOptions{Limit: 1})
	}
	if apierrors.IsForbidden(err) {
		return err
	}
	return nil
}
