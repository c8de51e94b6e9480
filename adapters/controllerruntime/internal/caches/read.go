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
	if p := inf.parts.Load(); p != nil {
		return inf, p, nil
	}
	return nil, nil, inf.notServedError()
}

// Get implements client.Reader.
func (c *Cache) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	id, err := c.identify(out)
	if err != nil {
		return err
	}
	inf, parts, err := c.reader(ctx, id)
	if err != nil {
		return err
	}
	part, in := parts.locate(key.Namespace)
	if part == nil {
		return inf.notWatchedHereError(key.Namespace)
	}
	name := part.nameOf(key.Namespace, key.Name)
	if strings.Contains(key.Name, "/") {
		name = part.nameOf("", "") // no object has either name, and the View would split this one
	}
	obj, err := part.view.Get(in, name)
	if err != nil && errors.Is(err, informerset.ErrNotSynced) {
		err = part.wait(ctx, in)
		if err == nil {
			obj, err = part.view.Get(in, name)
		}
	}
	if err != nil && apierrors.IsNotFound(err) {
		return id.notFound(key.Name)
	} else if err != nil {
		return inf.explainReadError(part, key.Namespace, err)
	}
	var share *bool
	if len(opts) > 0 {
		share = (&client.GetOptions{}).ApplyOptions(opts).UnsafeDisableDeepCopy
	}
	return assign(out, inf.export(part, obj, share))
}

func assign(out client.Object, obj runtime.Object) error {
	from, to := reflect.ValueOf(obj), reflect.ValueOf(out)
	if from.Type() != to.Type() {
		return fmt.Errorf("the cache holds a %v, but was asked for a %v", from.Type(), to.Type())
	}
	to.Elem().Set(from.Elem())
	return nil
}

// export returns what a reader gets for obj.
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

func (inf *Informer) notWatchedHereError(namespace string) error {
	return fmt.Errorf("%s in namespace %q: %w: ByObject.Namespaces leaves it out", inf.id.gvk.Kind, namespace, informerset.ErrNotWatched)
}

// explainReadError returns what the reader of one namespace is told.
func (inf *Informer) explainReadError(p *part, namespace string, err error) error {
	switch {
	case namespace == "" || p.key != "":
		return err
	case errors.Is(err, informerset.ErrNotWatched):
		return notWatchedError{err, namespace}
	case errors.Is(err, informerset.ErrNotSynced) && inf.cache.group.lifecycle.Desire(namespace) == lifecycle.Unknown:
		// err holds the source's trouble, which may name other tenants.
		return fmt.Errorf("%s: %w: it is not known whether %s is a tenant", p.resource, informerset.ErrNotSynced, namespace)
	}
	return err
}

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
