package caches

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/informerset"
)

const (
	// discoveryInterval is how often the server is asked for an optional kind that it lacks.
	discoveryInterval = 10 * time.Second
	// discoveryDelay is how long after a 404 the server is asked, so that one request answers the 404s
	// of many tenants.
	discoveryDelay   = 500 * time.Millisecond
	discoveryWorkers = 4
)

// ErrKindAbsent is the error of a read of an optional kind that is proven not to be installed.
var ErrKindAbsent = errors.New("the kind is not installed")

// notServedError returns the error of a read while the Informer has no parts.
func (inf *Informer) notServedError() error {
	return notServedError(inf.id.gvk, *inf.discoveryErr.Load())
}

// notServedError returns the error of a read of an optional kind that is not served. discoveryErr is
// nil if the kind is proven to be absent.
func notServedError(gvk schema.GroupVersionKind, discoveryErr error) error {
	if discoveryErr != nil {
		return fmt.Errorf("%s: %w: %w", gvk.Kind, informerset.ErrNotSynced, neverNotFound(discoveryErr))
	}
	noMatch := &meta.NoKindMatchError{GroupKind: gvk.GroupKind(), SearchedVersions: []string{gvk.Version}}
	return fmt.Errorf("%w: %w", ErrKindAbsent, noMatch)
}

// neverNotFound turns a 404 into an error with only its text. A reader would otherwise take a 404 that
// is about the kind for one about its object.
func neverNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return errors.New(err.Error())
	}
	return err
}

func (inf *Informer) setDiscoveryErr(err error) { inf.discoveryErr.Store(&err) }

// rediscover asks the server about an optional kind, and starts or stops its watches to match. While
// the kind is not watched, it schedules its next call. Its error shows in status, and is retried.
func (inf *Informer) rediscover(ctx context.Context) error {
	if inf.IsStopped() {
		return nil
	}
	watched := inf.parts.Load()
	mapping, err := inf.cache.discover(ctx, inf.id.gvk, inf)
	if mapping != nil && watched == nil {
		err = inf.install(mapping, onlyRead)
	}
	inf.setDiscoveryErr(err)
	isAbsent := mapping == nil && err == nil
	if isAbsent && watched != nil {
		watched.uninstalled.Store(true)
		inf.uninstall(ctx)
	}
	if inf.parts.Load() == nil {
		inf.cache.group.discoveries.AddAfter(inf, discoveryInterval)
	}
	return err
}

// discover asks the server for the kind's mapping, because a RESTMapper never forgets a kind. It
// returns nil and no error only for a kind that is proven not to be installed. inf is the kind's
// Informer, or nil if it has none.
func (c *Cache) discover(ctx context.Context, gvk schema.GroupVersionKind, inf *Informer) (*meta.RESTMapping, error) {
	ctx, cancel := context.WithTimeout(ctx, discoveryInterval)
	defer cancel()
	client, err := discovery.NewDiscoveryClientForConfigAndClient(c.config, c.HTTPClient)
	if err != nil {
		return nil, err
	}
	server := client.RESTClient()
	mapping, err := mappingOf(ctx, server, gvk)
	if mapping != nil {
		return mapping, nil
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}

	resource, _ := meta.UnsafeGuessKindToResource(gvk)
	var watched *partSet
	wasProvenAbsent := false
	if inf != nil {
		watched = inf.parts.Load()
		wasProvenAbsent = *inf.discoveryErr.Load() == nil
	}
	if watched != nil {
		resource = watched.resource
	} else if wasProvenAbsent || c.watchesAnotherVersion(gvk) {
		return nil, nil
	}
	if err := proveUnserved(ctx, server, gvk); err != nil {
		return nil, err
	}
	return nil, proveUndefined(ctx, server, resource.GroupResource(), watched)
}

// watchesAnotherVersion reports whether the cache watches the kind in another version, as in an
// operator that names two versions and uses the one that is served. The kind's objects are then in the
// cache.
func (c *Cache) watchesAnotherVersion(gvk schema.GroupVersionKind) bool {
	return slices.ContainsFunc(c.informers(), func(inf *Informer) bool {
		return inf.id.gvk.GroupKind() == gvk.GroupKind() && inf.id.gvk != gvk && inf.parts.Load() != nil
	})
}

// mappingOf returns nil if the server has gvk's group and version, but not its kind.
func mappingOf(ctx context.Context, server rest.Interface, gvk schema.GroupVersionKind) (*meta.RESTMapping, error) {
	var served metav1.APIResourceList
	request := server.Get().AbsPath(dynamic.LegacyAPIPathResolverFunc(gvk), gvk.Group, gvk.Version)
	if err := request.Do(ctx).Into(&served); err != nil {
		return nil, err
	}
	for _, resource := range served.APIResources {
		if resource.Kind == gvk.Kind && !strings.Contains(resource.Name, "/") {
			mapping := &meta.RESTMapping{
				Resource:         gvk.GroupVersion().WithResource(resource.Name),
				GroupVersionKind: gvk,
				Scope:            meta.RESTScopeRoot,
			}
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
		mapping, err := mappingOf(ctx, server, gvk.GroupKind().WithVersion(version.Version))
		switch {
		case err != nil:
			return fmt.Errorf("discover %s: %w", version.GroupVersion, err)
		case mapping != nil:
			return fmt.Errorf("the server has the kind in version %s, but not in %s", version.Version, gvk.Version)
		}
	}
	return nil
}

// proveUndefined returns nil if the resource has no CRD. Discovery cannot show that, because it also
// omits a CRD that serves no version, whose objects remain. watched is the kind's parts, or nil.
func proveUndefined(ctx context.Context, server rest.Interface, resource schema.GroupResource, watched *partSet) error {
	const crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	err := server.Get().AbsPath(crds, resource.String()).Do(ctx).Error()
	switch {
	case err == nil:
		return fmt.Errorf("the CRD %s exists, but serves no version", resource)
	case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
		return nil
	case apierrors.IsForbidden(err) && watched.isEmpty():
		// The deletion of a CRD deletes its objects first, and the watches have seen that.
		return nil
	}
	// The cause is not wrapped, because its 403 or 404 says nothing about the kind's objects.
	return errors.New("the kind is not served, but its objects may remain: " + err.Error())
}
