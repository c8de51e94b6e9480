package controllerruntime

import (
	"context"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
)

// Reader returns a reader for webhooks, and for references across namespaces. It answers as the
// API server would: also for another replica's tenant, for a namespace that is no tenant, before
// the manager's start and during its shutdown. It starts no watch.
//
// Get uses the cache if that is healthy and has the object. List always asks the server, and
// honours Limit and Continue. The answers follow the cache's selectors, transforms and indexes,
// and need only the right to list, unless the kind is in the DisableFor of the manager's client.
//
// A List over all namespaces returns the objects of the tenants and of the pinned namespaces.
// Without the right to list in the whole cluster, it makes a request for each of those.
func (t *Tenants) Reader() client.Reader { return serverReader{t} }

// A serverReader is the reader that Tenants.Reader returns.
type serverReader struct{ tenants *Tenants }

func (r serverReader) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	c, err := r.tenants.firstCache()
	if err != nil {
		return err
	}
	if r.isUncached(c, out) {
		return retryIfForbidden(ctx, func() error { return r.tenants.assembly.direct.Get(ctx, key, out, opts...) })
	}
	if c.GetIfCurrent(ctx, key, out, opts...) {
		return nil
	}
	remote, err := c.RemoteOf(ctx, out)
	if err != nil {
		return err
	}
	return retryIfForbidden(ctx, func() error { return remote.Get(ctx, key, out) })
}

func (r serverReader) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	c, err := r.tenants.firstCache()
	if err != nil {
		return err
	}
	if r.isUncached(c, out) {
		return r.tenants.assembly.direct.List(ctx, out, opts...)
	}
	l := &serverListing{tenants: r.tenants}
	l.options.ApplyOptions(opts)
	l.remote, err = c.RemoteOf(ctx, out)
	if err != nil {
		return err
	}
	switch {
	case l.remote.IsClusterScoped():
		err = l.addOne(ctx, "")
	case l.options.Namespace != "":
		err = retryIfForbidden(ctx, func() error { return l.addOne(ctx, l.options.Namespace) })
	default:
		reconcileCallFrom(ctx).beforeListAll()
		err = l.addAll(ctx)
		if err != nil {
			reconcileCallFrom(ctx).fail(err)
		}
	}
	if err != nil {
		return err
	}
	out.SetContinue(l.next)
	return meta.SetList(out, l.found)
}

// isUncached reports whether the manager's client reads the kind of obj, or of its items, from the server.
func (r serverReader) isUncached(c *caches.Cache, obj runtime.Object) bool {
	uncached := r.tenants.uncached.Load()
	gvk, err := apiutil.GVKForObject(obj, c.Scheme)
	if uncached == nil || err != nil {
		return false
	}
	if meta.IsListType(obj) {
		gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	}
	return slices.ContainsFunc(*uncached, func(kind client.Object) bool {
		other, err := apiutil.GVKForObject(kind, c.Scheme)
		return err == nil && other == gvk
	})
}

// retryIfForbidden repeats request while the server answers 403, for a little over a second, because
// the server's authorizer lags behind a new RoleBinding.
func retryIfForbidden(ctx context.Context, request func() error) error {
	backoff := wait.Backoff{Duration: 10 * time.Millisecond, Factor: 2, Steps: 8}
	isRetriable := func(err error) bool { return apierrors.IsForbidden(err) && ctx.Err() == nil }
	return retry.OnError(backoff, isRetriable, request)
}
