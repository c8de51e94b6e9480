package controllerruntime

import (
	"cmp"
	"context"
	"errors"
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

type serverReader struct{ tenants *Tenants }

func (r serverReader) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	c, err := r.tenants.firstCache()
	if err != nil {
		return err
	}
	if r.isUncached(c, out) {
		return patiently(ctx, func() error { return r.tenants.assembly.direct.Get(ctx, key, out, opts...) })
	}
	if c.GetIfCurrent(ctx, key, out, opts...) {
		return nil
	}
	remote, err := c.RemoteOf(ctx, out)
	if err != nil {
		return err
	}
	return patiently(ctx, func() error { return remote.Get(ctx, key, out) })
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
	l.asked.ApplyOptions(opts)
	l.remote, err = c.RemoteOf(ctx, out)
	switch {
	case err != nil:
	case l.remote.IsClusterScoped():
		err = l.addOne(ctx, "")
	case l.asked.Namespace != "":
		err = patiently(ctx, func() error { return l.addOne(ctx, l.asked.Namespace) })
	default:
		callBehind(ctx).willList()
		err = l.addAll(ctx)
		if err != nil {
			callBehind(ctx).fail(err)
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

// patiently repeats a request that is refused for a little over a second, because the server's
// authorizer lags behind a new RoleBinding.
func patiently(ctx context.Context, request func() error) error {
	backoff := wait.Backoff{Duration: 10 * time.Millisecond, Factor: 2, Steps: 8}
	return retry.OnError(backoff, func(err error) bool { return apierrors.IsForbidden(err) && ctx.Err() == nil }, request)
}

// A serverListing is one call of a serverReader's List.
type serverListing struct {
	tenants *Tenants
	remote  *caches.Remote
	asked   client.ListOptions
	found   []runtime.Object
	next    string
}

func (l *serverListing) addOne(ctx context.Context, namespace string) error {
	page, err := l.remote.List(ctx, namespace, l.asked)
	for _, obj := range page.Objects {
		l.found = append(l.found, obj)
	}
	l.next = page.Continue
	return err
}

// A List over all namespaces visits places in order, and so its continue token is
// "way/place/token". The way says how the tenants are listed.
const (
	inOneRequest = "cluster"
	oneByOne     = "tenants"
)

func (l *serverListing) addAll(ctx context.Context) error {
	way, from, token := inOneRequest, "", ""
	if l.asked.Continue != "" {
		parts := strings.SplitN(l.asked.Continue, "/", 3)
		if len(parts) != 3 {
			return apierrors.NewBadRequest("the continue token is not from a List over all namespaces")
		}
		way, from, token = parts[0], parts[1], parts[2]
	}
	pinned, followsTenants := l.remote.Places()
	if !followsTenants {
		return l.visit(ctx, way, pinned, from, token)
	}
	var refusal error
	if way == inOneRequest {
		refusal = l.visit(ctx, way, append(pinned, ""), from, token)
		if !apierrors.IsForbidden(refusal) || l.asked.Continue != "" {
			return refusal
		}
	}
	r := l.tenants.roster()
	if err := errors.Join(r.unknown, r.partial); err != nil {
		return errors.Join(err, refusal)
	}
	l.found = nil
	return l.visit(ctx, oneByOne, slices.Concat(pinned, r.namespaces), from, token)
}

// visit lists places, from the one named from on, until it has as many objects as were asked for.
func (l *serverListing) visit(ctx context.Context, way string, places []string, from, token string) error {
	slices.Sort(places)
	for _, place := range slices.Compact(places) {
		if place < from {
			continue
		}
		opts := l.asked
		opts.Continue = ""
		if place == from {
			opts.Continue = token
		}
		if opts.Limit > 0 {
			opts.Limit -= int64(len(l.found))
		}
		if l.asked.Limit > 0 && opts.Limit <= 0 {
			l.next = way + "/" + place + "/"
			return nil
		}
		next, err := l.addPlace(ctx, place, opts)
		if next != "" {
			l.next = way + "/" + place + "/" + next
		}
		if err != nil || next != "" {
			return err
		}
	}
	return nil
}

// addPlace returns the server's continue token.
func (l *serverListing) addPlace(ctx context.Context, place string, opts client.ListOptions) (next string, err error) {
	pinned, followsTenants := l.remote.Places()
	isTenant := place != "" && !slices.Contains(pinned, place)
	page, err := l.remote.List(ctx, place, opts)
	switch {
	case err == nil:
	case !isTenant || apierrors.IsBadRequest(err) || apierrors.IsResourceExpired(err):
		return "", err
	case ctx.Err() == nil && l.tenants.standingOf(place).mayBeLeftOut(err):
		return "", nil
	default:
		return "", withAnswer(errors.New("a tenant cannot be listed"), err)
	}

	belongs := func(namespace string) bool {
		if place != "" || !followsTenants {
			return true
		}
		has, unknown := l.tenants.Has(namespace)
		err = cmp.Or(err, unknown)
		return has && !slices.Contains(pinned, namespace)
	}
	if slices.ContainsFunc(page.Malformed, belongs) {
		return "", errors.New("an object is malformed, and the operator's log says which")
	}
	for _, obj := range page.Objects {
		if belongs(obj.GetNamespace()) {
			l.found = append(l.found, obj)
		}
	}
	return page.Continue, err
}
