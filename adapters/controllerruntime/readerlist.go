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
	next    string

	// These are the remote's Places, for a List over all namespaces.
	pinned         []string
	followsTenants bool
}

func (l *serverListing) addOne(ctx context.Context, namespace string) error {
	page, err := l.remote.List(ctx, namespace, l.options)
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
	if l.options.Continue != "" {
		parts := strings.SplitN(l.options.Continue, "/", 3)
		if len(parts) != 3 {
			return apierrors.NewBadRequest("the continue token is not from a List over all namespaces")
		}
		way, from, token = parts[0], parts[1], parts[2]
	}
	l.pinned, l.followsTenants = l.remote.Namespaces()
	if !l.followsTenants {
		return l.visit(ctx, way, l.pinned, from, token)
	}
	var refusal error
	if way == inOneRequest {
		refusal = l.visit(ctx, way, slices.Concat(l.pinned, []string{""}), from, token)
		if !apierrors.IsForbidden(refusal) || l.options.Continue != "" {
			return refusal
		}
	}
	r := l.tenants.snapshot(l.tenants.lifecycle.Desired)
	if err := errors.Join(r.unknown, r.partial); err != nil {
		return errors.Join(err, refusal)
	}
	l.found = nil
	return l.visit(ctx, oneByOne, slices.Concat(l.pinned, r.namespaces), from, token)
}

// visit lists places, from the one named from on, until it has as many objects as were asked for.
func (l *serverListing) visit(ctx context.Context, way string, places []string, from, token string) error {
	slices.Sort(places)
	for _, place := range slices.Compact(places) {
		if place < from {
			continue
		}
		opts := l.options
		opts.Continue = ""
		if place == from {
			opts.Continue = token
		}
		if opts.Limit > 0 {
			opts.Limit -= int64(len(l.found))
		}
		if l.options.Limit > 0 && opts.Limit <= 0 {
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
	isTenant := place != "" && !slices.Contains(l.pinned, place)
	page, err := l.remote.List(ctx, place, opts)
	switch {
	case err == nil:
	case !isTenant || apierrors.IsBadRequest(err) || apierrors.IsResourceExpired(err):
		return "", err
	case ctx.Err() == nil && l.tenants.servingStatusOf(place).mayBeLeftOut(l.remote.Resource(), err):
		return "", nil
	default:
		return "", withStatusCode(errors.New("a tenant cannot be listed"), err)
	}

	belongs := func(namespace string) bool {
		if place != "" || !l.followsTenants {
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
