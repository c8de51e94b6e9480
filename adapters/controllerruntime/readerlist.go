package controllerruntime

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
)

// A serverListing is one call of a serverReader's List.
type serverListing struct {
	tenants *Tenants
	remote  *caches.Remote
	options client.ListOptions
	found   []runtime.Object
	next    string // the continue token to return

	// These say where the kind is watched. They are set only for a List over all namespaces.
	pinned         []string
	followsTenants bool
}

// addOne adds one page of a namespace, or of a cluster-scoped kind for "".
func (l *serverListing) addOne(ctx context.Context, namespace string) error {
	page, err := l.remote.List(ctx, namespace, l.options)
	for _, obj := range page.Objects {
		l.found = append(l.found, obj)
	}
	l.next = page.Continue
	return err
}

// A List over all namespaces visits namespaces in order, with "" for the whole cluster. Its continue
// token is "mode/namespace/token", where token is the server's, and mode says how the tenants are
// listed.
const (
	inOneRequest = "cluster"
	oneByOne     = "tenants"
)

// addAll adds the objects of the pinned namespaces and the tenants. It lists the tenants with one
// request for the whole cluster, and one by one if the server refuses that.
func (l *serverListing) addAll(ctx context.Context) error {
	from := continueToken{mode: inOneRequest}
	if l.options.Continue != "" {
		parts := strings.SplitN(l.options.Continue, "/", 3)
		if len(parts) != 3 {
			return apierrors.NewBadRequest("the continue token is not from a List over all namespaces")
		}
		from = continueToken{mode: parts[0], namespace: parts[1], token: parts[2]}
	}
	l.pinned, l.followsTenants = l.remote.Namespaces()
	if !l.followsTenants {
		return l.visit(ctx, l.pinned, from)
	}
	var refusal error
	if from.mode == inOneRequest {
		refusal = l.visit(ctx, slices.Concat(l.pinned, []string{""}), from)
		if !apierrors.IsForbidden(refusal) || l.options.Continue != "" {
			return refusal
		}
	}
	snapshot := l.tenants.snapshot(l.tenants.lifecycle.Desired)
	if err := errors.Join(snapshot.unknown, snapshot.partial); err != nil {
		return errors.Join(err, refusal)
	}
	l.found = nil
	from.mode = oneByOne
	return l.visit(ctx, slices.Concat(l.pinned, snapshot.namespaces), from)
}

// A continueToken says where a List over all namespaces goes on.
type continueToken struct{ mode, namespace, token string }

func (c continueToken) String() string { return c.mode + "/" + c.namespace + "/" + c.token }

// visit lists namespaces in order, beginning at from. If it reaches the caller's Limit, it stops and
// sets l.next.
func (l *serverListing) visit(ctx context.Context, namespaces []string, from continueToken) error {
	slices.Sort(namespaces)
	for _, namespace := range slices.Compact(namespaces) {
		if namespace < from.namespace {
			continue
		}
		opts := l.options
		opts.Continue = ""
		if namespace == from.namespace {
			opts.Continue = from.token
		}
		if opts.Limit > 0 {
			opts.Limit -= int64(len(l.found))
			if opts.Limit <= 0 {
				l.next = continueToken{mode: from.mode, namespace: namespace}.String()
				return nil
			}
		}
		next, err := l.addPage(ctx, namespace, opts)
		if next != "" {
			l.next = continueToken{mode: from.mode, namespace: namespace, token: next}.String()
		}
		if err != nil || next != "" {
			return err
		}
	}
	return nil
}

// addPage adds one page of a namespace, or of the whole cluster for "". It returns the server's
// continue token.
func (l *serverListing) addPage(ctx context.Context, listed string, opts client.ListOptions) (next string, err error) {
	page, err := l.remote.List(ctx, listed, opts)
	if err != nil {
		return "", l.explain(ctx, listed, err)
	}

	// A page of the whole cluster also holds namespaces that are no tenants, and the pinned ones,
	// which are listed by themselves.
	belongs := func(namespace string) bool {
		if listed != "" || !l.followsTenants {
			return true
		}
		has, unknown := l.tenants.Has(namespace)
		err = cmp.Or(err, unknown)
		return has && !slices.Contains(l.pinned, namespace)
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

// explain returns the List's error when the request for namespace has failed with err. That is nil if
// the namespace is a tenant which may be left out. Of a tenant's error it passes on only the status
// code, unless the request or its continue token is at fault.
func (l *serverListing) explain(ctx context.Context, namespace string, err error) error {
	isTenant := namespace != "" && !slices.Contains(l.pinned, namespace)
	if !isTenant || apierrors.IsBadRequest(err) || apierrors.IsResourceExpired(err) {
		return err
	}
	if ctx.Err() == nil && l.tenants.servingStatusOf(namespace).mayBeLeftOut(l.remote.Resource(), err) {
		return nil
	}
	return withStatusCode(errors.New("a tenant cannot be listed"), err)
}
