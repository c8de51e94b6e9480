package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

// Strict is a client.ListOption. It makes a List over all namespaces fail with
// informerset.ErrNotSynced unless every wanted namespace has synced, and no
// object is missing because a transform refused it. The latter also holds for a
// cluster-scoped kind. A List in one namespace is never strict: it leaves out an
// object that the transform has never accepted.
type Strict struct{}

// ApplyToList changes nothing: the cache looks for the option itself.
func (Strict) ApplyToList(*client.ListOptions) {}

// A *Skipped is a client.ListOption through which a List says what it left out.
// Each call in flight needs its own.
type Skipped struct {
	// Namespaces are wanted but had not synced, in no order. Only a List over all
	// namespaces skips any.
	Namespaces []string
}

// ApplyToList changes nothing: the cache looks for the option itself.
func (*Skipped) ApplyToList(*client.ListOptions) {}

func (c *tenantCache) reader(id kindID) (*informer, *parts, error) {
	k := c.find(id)
	if k == nil && c.ReaderFailOnMissingInformer {
		return nil, nil, &cache.ErrResourceNotCached{GVK: id.gvk}
	}
	var err error
	if k == nil {
		k, err = c.declare(id, true)
	}
	switch {
	case err != nil:
		return nil, nil, err
	case !c.started.isDone():
		return nil, nil, &cache.ErrCacheNotStarted{}
	}
	if p := k.parts.Load(); p != nil {
		return k, p, nil
	}
	return nil, nil, k.whyAbsent()
}

func (k *informer) outOfScope(namespace string) error {
	return fmt.Errorf("%s in namespace %q: %w: ByObject.Namespaces leaves it out", k.id.gvk.Kind, namespace, informerset.ErrNotWatched)
}

// A notWatchedError lets Wrap tell a request's own namespace from one that it refers to.
type notWatchedError struct {
	error
	namespace string
}

func (e notWatchedError) Unwrap() error { return e.error }

func inNamespaceOf(namespace string, err error) error {
	if namespace != "" && errors.Is(err, informerset.ErrNotWatched) {
		return notWatchedError{err, namespace}
	}
	return err
}

func (id kindID) notFound(name string) error {
	return apierrors.NewNotFound(schema.GroupResource{Group: id.gvk.Group, Resource: id.gvk.Kind}, name)
}

func (c *tenantCache) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	id, err := c.identify(out)
	if err != nil {
		return err
	}
	k, parts, err := c.reader(id)
	if err != nil {
		return err
	}
	part, in := parts.locate(key.Namespace)
	if part == nil {
		return k.outOfScope(key.Namespace)
	}
	name := part.nameOf(key.Namespace, key.Name)
	if strings.Contains(key.Name, "/") {
		name = part.nameOf("", "") // no object has either name, and the View would split this one
	}
	obj, err := part.get(in, name)
	if err != nil && errors.Is(err, informerset.ErrNotSynced) {
		if err = part.wait(ctx, in); err == nil {
			obj, err = part.get(in, name)
		}
	}
	if err != nil && apierrors.IsNotFound(err) {
		return id.notFound(key.Name)
	} else if err != nil {
		return inNamespaceOf(key.Namespace, err)
	}
	var share *bool
	if len(opts) > 0 {
		share = (&client.GetOptions{}).ApplyOptions(opts).UnsafeDisableDeepCopy
	}
	return assign(out, k.export(part, obj, share))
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
func (k *informer) export(from *part, obj client.Object, share *bool) runtime.Object {
	if *from.config.UnsafeDisableDeepCopy || ptr.Deref(share, false) {
		return obj
	}
	clone := obj.DeepCopyObject()
	clone.GetObjectKind().SetGroupVersionKind(k.id.gvk)
	return clone
}

func (c *tenantCache) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	id, err := c.identify(out)
	if err != nil {
		return err
	}
	id.gvk.Kind = strings.TrimSuffix(id.gvk.Kind, "List")
	k, parts, err := c.reader(id)
	if err != nil {
		return err
	}
	q := query{informer: k, parts: parts}
	q.ApplyOptions(opts)
	if err := q.parse(); err != nil {
		return err
	}
	strict := c.tenants.opts.StrictLists || slices.ContainsFunc(opts, isStrict)
	switch {
	case parts.clusterScoped && q.Namespace != "": // none of them is in one
		err = q.collect(ctx, "", true)
		q.found = nil
	case parts.whole != nil && q.Namespace == "":
		if err = q.collect(ctx, "", true); err == nil && strict {
			err = parts.whole.checkWhole()
		}
	case q.Namespace != "":
		err = q.collect(ctx, q.Namespace, true)
	default:
		err = q.collectAll(ctx, strict)
	}
	for _, opt := range opts {
		if skipped, ok := opt.(*Skipped); ok && skipped != nil {
			skipped.Namespaces = q.skipped
		}
	}
	if err != nil {
		return inNamespaceOf(q.Namespace, err)
	}
	out.SetContinue("continue-not-supported") // controller-runtime's marker
	return meta.SetList(out, q.found)
}

func isStrict(opt client.ListOption) bool {
	switch opt.(type) {
	case Strict, *Strict:
		return true
	}
	return false
}
