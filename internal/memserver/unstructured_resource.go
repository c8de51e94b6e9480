package memserver

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

// An UnstructuredResource holds unstructured objects of one kind, and is a dynamic client for
// them. It has Get, List, Watch and Update, and the client's other methods panic.
type UnstructuredResource interface {
	dynamic.NamespaceableResourceInterface
	// Put and Remove are the Server's, for this kind.
	Put(obj *unstructured.Unstructured)
	Remove(namespace, name string)
	// Through returns the same resource for requests through another Conn.
	Through(c *Conn) UnstructuredResource
	// OpenWatches counts the watches on namespace that have not been stopped, through any Conn.
	OpenWatches(namespace string) int
}

// NewUnstructuredResource returns a resource of s, with a Conn that has no faults. A Server tells
// kinds apart by their Go type, so each resource needs a Tag of its own. Any type will do.
func NewUnstructuredResource[Tag any](s *Server, resource string) UnstructuredResource {
	return taggedResource[Tag]{server: s, conn: s.Connect(), resource: resource, watches: &sync.Map{}}
}

// A tagged is an unstructured object with a Go type of its own.
type tagged[Tag any] struct{ *unstructured.Unstructured }

func (o *tagged[Tag]) DeepCopyObject() runtime.Object { return &tagged[Tag]{o.DeepCopy()} }

type taggedList[Tag any] struct {
	metav1.TypeMeta
	metav1.ListMeta
	Items []tagged[Tag]
}

// DeepCopyObject is never called, because a taggedList does not leave taggedResource.List.
func (l *taggedList[Tag]) DeepCopyObject() runtime.Object { panic("memserver: a list was copied") }

type taggedResource[Tag any] struct {
	// ResourceInterface is nil, and stands for the methods that are missing.
	dynamic.ResourceInterface
	server    *Server
	conn      *Conn
	resource  string
	namespace string
	// watches maps each open countedWatch to its namespace.
	watches *sync.Map
}

func (r taggedResource[Tag]) Put(obj *unstructured.Unstructured) { r.server.Put(&tagged[Tag]{obj}) }

func (r taggedResource[Tag]) Remove(namespace, name string) {
	obj := &unstructured.Unstructured{}
	obj.SetNamespace(namespace)
	obj.SetName(name)
	r.server.Remove(&tagged[Tag]{obj})
}

func (r taggedResource[Tag]) Through(c *Conn) UnstructuredResource {
	r.conn = c
	return r
}

func (r taggedResource[Tag]) OpenWatches(namespace string) (n int) {
	for _, watched := range r.watches.Range {
		if watched == namespace {
			n++
		}
	}
	return n
}

func (r taggedResource[Tag]) Namespace(namespace string) dynamic.ResourceInterface {
	r.namespace = namespace
	return r
}

func (r taggedResource[Tag]) client() Client[*tagged[Tag], *taggedList[Tag]] {
	return NewClient[*tagged[Tag], *taggedList[Tag]](r.conn, r.resource, r.namespace)
}

func (r taggedResource[Tag]) Get(
	ctx context.Context, name string, opts metav1.GetOptions, _ ...string,
) (*unstructured.Unstructured, error) {
	found, err := r.client().Get(ctx, name, opts)
	if err != nil {
		return nil, err
	}
	return found.Unstructured, nil
}

func (r taggedResource[Tag]) Update(
	ctx context.Context, obj *unstructured.Unstructured, opts metav1.UpdateOptions, _ ...string,
) (*unstructured.Unstructured, error) {
	updated, err := r.client().Update(ctx, &tagged[Tag]{obj}, opts)
	if err != nil {
		return nil, err
	}
	return updated.Unstructured, nil
}

func (r taggedResource[Tag]) List(
	ctx context.Context, opts metav1.ListOptions,
) (*unstructured.UnstructuredList, error) {
	found, err := r.client().List(ctx, opts)
	if err != nil {
		return nil, err
	}
	list := &unstructured.UnstructuredList{}
	list.SetResourceVersion(found.ResourceVersion)
	for _, item := range found.Items {
		list.Items = append(list.Items, *item.Unstructured)
	}
	return list, nil
}

func (r taggedResource[Tag]) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	inner, err := r.client().Watch(ctx, opts)
	if err != nil {
		return nil, err
	}
	untag := func(obj *tagged[Tag]) *unstructured.Unstructured { return obj.Unstructured }
	w := countedWatch{convertingWatch: convertWatch(inner, untag), open: r.watches}
	r.watches.Store(w, r.namespace)
	return w, nil
}

// A countedWatch is in open until it has stopped.
type countedWatch struct {
	*convertingWatch
	open *sync.Map
}

func (w countedWatch) Stop() {
	w.convertingWatch.Stop()
	w.open.Delete(w)
}
