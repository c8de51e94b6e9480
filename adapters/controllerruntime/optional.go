package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	"github.com/tenure/tenure/informerset"
)

// lookEvery is how often the server is asked for an optional kind that it lacks.
const lookEvery = 10 * time.Second

// ErrKindAbsent is the error of a read while one of Options.OptionalKinds is not
// installed. meta.IsNoMatchError is true of it too, and apierrors.IsNotFound is not.
var ErrKindAbsent = errors.New("the kind is not installed")

// whyAbsent is the error of a read while k has no parts.
func (k *informer) whyAbsent() error {
	if err := k.lookFailed.Load(); err != nil {
		return fmt.Errorf("%s: %w: %w", k.id.gvk.Kind, informerset.ErrNotSynced, *err)
	}
	return fmt.Errorf("%w: %w", ErrKindAbsent, &meta.NoKindMatchError{GroupKind: k.id.gvk.GroupKind(), SearchedVersions: []string{k.id.gvk.Version}})
}

// followInstallation starts and stops an optional kind's watches, until the
// informer or the cache is gone.
func (k *informer) followInstallation(ctx context.Context) {
	for {
		var due <-chan time.Time
		if k.parts.Load() == nil {
			due = time.After(lookEvery)
		}
		select {
		case <-due:
		case <-k.missed:
		case <-k.removed.done:
			return
		case <-ctx.Done():
			return
		}
		mapping, err := k.lookUp(ctx)
		switch watched := k.parts.Load(); {
		case err != nil:
		case mapping != nil && watched == nil:
			err = k.install(mapping, true)
		case mapping == nil && watched != nil:
			watched.uninstalled.Store(true)
			k.uninstall(ctx)
		}
		k.lookFailed.Store(nil)
		if err != nil {
			k.lookFailed.Store(&err)
		}
	}
}

// lookUp returns nil for a kind that is absent. It asks the server, because a
// RESTMapper never forgets a kind.
func (k *informer) lookUp(ctx context.Context) (*meta.RESTMapping, error) {
	ctx, cancel := context.WithTimeout(ctx, lookEvery)
	defer cancel()
	server, err := discovery.NewDiscoveryClientForConfigAndClient(k.cache.config, k.cache.HTTPClient)
	if err != nil {
		return nil, err
	}
	gvk := k.id.gvk
	var served metav1.APIResourceList
	err = server.RESTClient().Get().AbsPath(path.Join(apiPath(gvk), gvk.Group, gvk.Version)).Do(ctx).Into(&served)
	if err != nil && !apierrors.IsNotFound(err) {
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
