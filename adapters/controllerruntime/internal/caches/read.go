package caches

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/packed"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// reader returns what a read of id goes to, and starts the kind's watches if it is new.
func (c *Cache) reader(ctx context.Context, id kindID) (*Informer, *partSet, error) {
	inf := c.find(id)
	if inf == nil && c.ReaderFailOnMissingInformer {
		return nil, nil, &cache.ErrResourceNotCached{GVK: id.gvk}
	}
	var err error
	if inf == nil {
		inf, err = c.declare(ctx, id, onlyRead)
	}
	switch {
	case err != nil:
		return nil, nil, err
	case !c.started.IsDone():
		return nil, nil, &cache.ErrCacheNotStarted{}
	}
	if parts := inf.parts.Load(); parts != nil {
		return inf, parts, nil
	}
	return nil, nil, inf.notServedError()
}

// Get implements client.Reader. If the kind has yet to sync in a namespace that runs, it blocks until
// it has synced or failed, or ctx ends.
func (c *Cache) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	id, err := c.identify(out)
	if err != nil {
		return err
	}
	inf, parts, err := c.reader(ctx, id)
	if err != nil {
		return err
	}
	part, viewKey := parts.locate(key.Namespace)
	if part == nil {
		return inf.notWatchedHereError(key.Namespace)
	}
	name := part.nameOf(key.Namespace, key.Name)
	if strings.Contains(key.Name, "/") {
		// No object has such a name, but the View would split it and might find one. So ask for the
		// empty name, which no object has either.
		name = part.nameOf("", "")
	}
	obj, err := part.view.Get(viewKey, name)
	if err != nil && errors.Is(err, informerset.ErrNotSynced) {
		err = part.wait(ctx, viewKey)
		if err == nil {
			obj, err = part.view.Get(viewKey, name)
		}
	}
	if err != nil {
		if apierrors.IsNotFound(err) {
			return id.notFound(key.Name)
		}
		return inf.explainReadError(part, key.Namespace, err)
	}
	var share *bool
	if len(opts) > 0 {
		share = (&client.GetOptions{}).ApplyOptions(opts).UnsafeDisableDeepCopy
	}
	return assign(out, inf.export(part, obj, share))
}

// assign makes out a shallow copy of obj.
func assign(out client.Object, obj runtime.Object) error {
	from, to := reflect.ValueOf(obj), reflect.ValueOf(out)
	if from.Type() != to.Type() {
		return fmt.Errorf("the cache holds a %v, but was asked for a %v", from.Type(), to.Type())
	}
	to.Elem().Set(from.Elem())
	return nil
}

// export returns what a reader gets for obj: a copy, unless the cache's settings or the read's own
// share turn that off.
func (inf *Informer) export(from *part, obj client.Object, share *bool) runtime.Object {
	if *from.config.UnsafeDisableDeepCopy || ptr.Deref(share, false) {
		return packed.Share(obj)
	}
	clone := packed.Copy(obj)
	clone.GetObjectKind().SetGroupVersionKind(inf.id.gvk)
	return clone
}

func (id kindID) notFound(name string) error {
	return apierrors.NewNotFound(schema.GroupResource{Group: id.gvk.Group, Resource: id.gvk.Kind}, name)
}

// notWatchedHereError returns the error of a read in a namespace that the settings leave out for this
// kind.
func (inf *Informer) notWatchedHereError(namespace string) error {
	return fmt.Errorf("%s in namespace %q: %w: ByObject.Namespaces leaves it out",
		inf.id.gvk.Kind, namespace, informerset.ErrNotWatched)
}

// explainReadError returns what the reader of one namespace is told.
func (inf *Informer) explainReadError(p *part, namespace string, err error) error {
	switch {
	case namespace == "" || p.key != "":
		return err
	case errors.Is(err, informerset.ErrNotWatched):
		return notWatchedError{error: err, namespace: namespace}
	case errors.Is(err, informerset.ErrNotSynced) && inf.cache.group.lifecycle.Desire(namespace) == lifecycle.Unknown:
		// err holds the source's error, which may name other tenants.
		return fmt.Errorf("%s: %w: it is not known whether %s is a tenant",
			p.resource, informerset.ErrNotSynced, namespace)
	}
	return err
}

// A notWatchedError is an informerset.ErrNotWatched that says which namespace was read.
type notWatchedError struct {
	error
	namespace string
}

func (e notWatchedError) Unwrap() error { return e.error }

// IsNotWatched reports whether err is that of a read in namespace, which is no tenant here.
func IsNotWatched(err error, namespace string) bool {
	var notWatched notWatchedError
	return errors.As(err, &notWatched) && notWatched.namespace == namespace
}
