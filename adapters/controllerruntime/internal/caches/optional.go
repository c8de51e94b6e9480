package caches

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/wire"
	"github.com/tenure/tenure/informerset"
)

const (
	// discoveryInterval is how often the server is asked for an optional kind that it lacks.
	discoveryInterval = 10 * time.Second
	// discoveryDelay lets one look answer the 404s of many tenants.
	discoveryDelay   = 500 * time.Millisecond
	discoveryWorkers = 4
)

// ErrKindAbsent is the error of a read of an optional kind that is proven not to be installed.
var ErrKindAbsent = errors.New("the kind is not installed")

// notServedError is the error of a read while k has no parts.
func (inf *Informer) notServedError() error {
	return notServedError(inf.id.gvk, *inf.discoveryErr.Load())
}

// unserved takes a nil doubt for a kind that is proven to be absent.
func notServedError(gvk schema.GroupVersionKind, discoveryErr error) error {
	if discoveryErr != nil {
		return fmt.Errorf("%s: %w: %w", gvk.Kind, informerset.ErrNotSynced, neverNotFound(discoveryErr))
	}
	return fmt.Errorf("%w: %w", ErrKindAbsent, &meta.NoKindMatchError{GroupKind: gvk.GroupKind(), SearchedVersions: []string{gvk.Version}})
}

// neverNotFound flattens a 404 that is not about an object, which readers would take for one.
func neverNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return errors.New(err.Error())
	}
	return err
}

func (inf *Informer) setDiscoveryErr(err error) { inf.discoveryErr.Store(&err) }

// look starts or stops an optional kind's watches. Its error shows in status, and is retried.
func (inf *Informer) look(ctx context.Context) error {
	if inf.IsStopped() {
		return nil
	}
	watched := inf.parts.Load()
	mapping, err := inf.cache.discover(ctx, inf.id.gvk, inf)
	if mapping != nil && watched == nil {
		err = inf.install(mapping, onlyRead)
	}
	inf.setDiscoveryErr(err)
	if mapping == nil && err == nil && watched != nil {
		watched.uninstalled.Store(true)
		inf.uninstall(ctx)
	}
	if inf.parts.Load() == nil {
		inf.cache.group.discoveries.AddAfter(inf, discoveryInterval)
	}
	return err
}

// discover asks the server, because a RESTMapper never forgets a kind. It returns nil and no
// error only for a kind that is proven not to be installed. k may be nil.
func (c *Cache) discover(ctx context.Context, gvk schema.GroupVersionKind, inf *Informer) (*meta.RESTMapping, error) {
	ctx, cancel := context.WithTimeout(ctx, discoveryInterval)
	defer cancel()
	client, err := discovery.NewDiscoveryClientForConfigAndClient(c.config, c.HTTPClient)
	if err != nil {
		return nil, err
	}
	server := client.RESTClient()
	mapping, err := mappingOf(ctx, server, gvk)
	if mapping != nil || err != nil && !apierrors.IsNotFound(err) {
		return mapping, err
	}

	resource, _ := meta.UnsafeGuessKindToResource(gvk)
	var watched *partSet
	if inf != nil {
		watched = inf.parts.Load()
	}
	if watched != nil {
		resource = watched.resource
	} else if isStillAbsent := inf != nil && *inf.discoveryErr.Load() == nil; isStillAbsent || c.watchesAnotherVersion(gvk) {
		return nil, nil
	}
	if err := proveUnserved(ctx, server, gvk); err != nil {
		return nil, err
	}
	return nil, proveUndefined(ctx, server, resource.GroupResource(), watched)
}

// watchesAnotherVersion is true in an operator that names two versions of a kind, and uses the one
// that is served. Its objects are then in the cache.
func (c *Cache) watchesAnotherVersion(gvk schema.GroupVersionKind) bool {
	return slices.ContainsFunc(c.informers(), func(inf *Informer) bool {
		return inf.id.gvk.GroupKind() == gvk.GroupKind() && inf.id.gvk != gvk && inf.parts.Load() != nil
	})
}

// mappingOf returns nil if the server has gvk's group and version, but not its kind.
func mappingOf(ctx context.Context, server rest.Interface, gvk schema.GroupVersionKind) (*meta.RESTMapping, error) {
	var served metav1.APIResourceList
	if err := server.Get().AbsPath(path.Join(wire.APIPath(gvk.Group), gvk.Group, gvk.Version)).Do(ctx).Into(&served); err != nil {
		return nil, err
	}
	for _, resource := range served.APIResources {
		if resource.Kind == gvk.Kind && !strings.Contains(resource.Name, "/") {
			mapping := &meta.RESTMapping{Resource: gvk.GroupVersion().WithResource(resource.Name), GroupVersionKind: gvk, Scope: meta.RESTScopeRoot}
			if resource.Namespaced {
				mapping.Scope = meta.RESTScopeNamespace
			}
			return mapping, nil
		}
	}
	return nil, nil
}

// proveUnserved returns nil if discovery works, and lists the kind in no version. A 404 alone
// proves nothing, because a proxy that has lost its route answers so too.
func proveUnserved(ctx context.Context, server rest.Interface, gvk schema.GroupVersionKind) error {
	var all metav1.APIGroupList
	if err := server.Get().AbsPath("/apis").Do(ctx).Into(&all); err != nil {
		return fmt.Errorf("list the server's API groups: %w", err)
	}
	if len(all.Groups) == 0 {
		return errors.New("the server lists no API group at all")
	}
	i := slices.IndexFunc(all.Groups, func(group metav1.APIGroup) bool { return group.Name == gvk.Group })
	if i < 0 {
		return nil
	}
	for _, version := range all.Groups[i].Versions {
		switch mapping, err := mappingOf(ctx, server, gvk.GroupKind().WithVersion(version.Version)); {
		case err != nil:
			return fmt.Errorf("discover %s: %w", version.GroupVersion, err)
		case mapping != nil:
			return fmt.Errorf("the server has the kind in version %s, but not in %s", version.Version, gvk.Version)
		}
	}
	return nil
}

// proveUndefined is needed because discovery also omits a CRD that serves no version, whose
// objects remain. watched may be nil.
func proveUndefined(ctx context.Context, server rest.Interface, resource schema.GroupResource, watched *partSet) error {
	err := server.Get().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", resource.String()).Do(ctx).Error()
	switch {
	case err == nil:
		return fmt.Errorf("the CRD %s exists, but serves no version", resource)
	case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
		return nil
	case apierrors.IsForbidden(err) && watched.isEmpty():
		return nil // the deletion of a CRD deletes its objects first, and the watches have seen that
	}
	// The cause is not wrapped, because its 403 or 404 says nothing about the kind's objects.
	return errors.New("the kind is not served, but its objects may remain: " + err.Error())
}

// isEmpty reports whether no object is cached. p may be nil.
func (p *partSet) isEmpty() bool {
	return p == nil || !slices.ContainsFunc(p.all, func(part *part) bool {
		objs, _ := part.view.ListSynced()
		return len(objs) > 0
	})
}
