package caches

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/lifecycle"
)

var errStockBarrier = errors.New("controllerruntime: controller-runtime's own EnableReadYourWritesConsistency hangs on this cache; make the client with the Tenants' NewManager or NewClient")

// isStockBarrier recognises the handler through which controller-runtime's client waits for its writes.
func isStockBarrier(h toolscache.ResourceEventHandler) bool {
	t := reflect.TypeOf(h)
	return t.Kind() == reflect.Pointer && strings.HasSuffix(t.Elem().PkgPath(), "controller-runtime/pkg/client/internal/consistencyhandler")
}

// A Write is what a client knows of an object that it has written.
type Write struct {
	Kind schema.GroupVersionKind
	// Object is the server's answer, or what the caller has asked to delete.
	Object client.Object
	// Version is the object's resource version, if that is known.
	Version string
}

// revisionOf is zero for a version that is not a number.
func revisionOf(version string) uint64 {
	revision, _ := strconv.ParseUint(version, 10, 64)
	return revision
}

// A place is where a part holds the objects of one namespace.
type place struct {
	informer  *Informer
	parts     *parts
	part      *part
	namespace string
}

// String names the place in status.
func (p place) String() string {
	if p.namespace == "" {
		return p.part.resource
	}
	return p.part.resource + " in " + p.namespace
}

func (p place) keyOf(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: p.namespace, Name: name}
}

// isWatched is false for a namespace that is no tenant here. One that becomes a tenant later gets
// a list that is later too.
func (p place) isWatched() bool {
	if p.informer.IsStopped() || p.informer.parts.Load() != p.parts {
		return false
	}
	return p.part.key != "" || p.informer.cache.group.lifecycle.Desire(p.namespace) == lifecycle.Desired
}

// placesOf returns where the written object would be cached, in any form or version.
func (g *Group) placesOf(w Write) (all []place) {
	for k := range g.informers {
		p := k.parts.Load()
		if p == nil || k.id.gvk.GroupKind() != w.Kind.GroupKind() {
			continue
		}
		found := place{informer: k, parts: p}
		if !p.clusterScoped {
			found.namespace = w.Object.GetNamespace()
		}
		found.part, _ = p.locate(found.namespace)
		if found.part != nil && found.isWatched() {
			all = append(all, found)
		}
	}
	return all
}

func (g *Group) raise(p place, name string, edit func(*barrier)) {
	p.part.barriers.change(p.keyOf(name), p.part.view.Revision(p.part.keyOf(p.namespace)), edit)
	g.sweeps.AddAfter(p, sweepEvery)
}

// NoteWrite makes later calls of ReadAfterWrites wait for w, which has succeeded.
func (g *Group) NoteWrite(w Write) {
	obj, revision := w.Object, revisionOf(w.Version)
	// The write that takes the last finalizer deletes the object, and answers with its old version.
	isGone := obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 && ptr.Deref(obj.GetDeletionGracePeriodSeconds(), 1) == 0
	for _, p := range g.placesOf(w) {
		isSelected := p.surelySelects(w)
		g.raise(p, obj.GetName(), func(b *barrier) {
			if isSelected {
				b.reaches = max(b.reaches, revision)
			} else {
				b.leaves = max(b.leaves, revision)
			}
			if b.uid != obj.GetUID() {
				b.fate = alive
			}
			if isGone {
				b.fate = gone
			}
			b.uid = obj.GetUID()
		})
	}
}

// PrepareDelete comes before a deletion, and returns what to call once that has succeeded. It may
// ask the server for an object that the cache has yet to see, or that would appear in it later.
func (g *Group) PrepareDelete(ctx context.Context, w Write, isForced bool) (succeeded func()) {
	asked := deleted
	if isForced {
		asked = forced
	}
	known := map[place]barrier{}
	for _, p := range g.placesOf(w) {
		known[p] = p.beforeDelete(ctx, w)
	}
	return func() {
		for _, p := range g.placesOf(w) {
			g.raise(p, w.Object.GetName(), func(b *barrier) {
				b.reaches = max(b.reaches, known[p].reaches)
				b.uid = cmp.Or(known[p].uid, b.uid)
				b.fate = max(b.fate, asked)
			})
		}
	}
}

// beforeDelete finds out which object is meant, and which revision the store needs to have had it.
func (p place) beforeDelete(ctx context.Context, w Write) barrier {
	key := p.keyOf(w.Object.GetName())
	if w.Version != "" && p.surelySelects(w) {
		return barrier{uid: w.Object.GetUID(), reaches: revisionOf(w.Version)}
	}
	if earlier, isPending := p.part.barriers.before(key)[key]; isPending {
		return barrier{uid: earlier.uid}
	}
	if held, _ := p.part.held(key); held != nil {
		return barrier{uid: cmp.Or(w.Object.GetUID(), held.GetUID())}
	}
	// If this fails, reads still wait for as long as the store holds the object.
	if current, _ := p.onServer(ctx, key.Name); current != nil {
		return barrier{uid: current.GetUID(), reaches: revisionOf(current.GetResourceVersion())}
	}
	return barrier{}
}

// ReadAfterWrites calls read once the caches have the noted writes to the objects that it reads.
// Those are of the kind of obj, which may be a list, and an empty name or namespace in key stands
// for all. It blocks until then, or until ctx ends, and fails with ErrBehind if that takes too long.
func (g *Group) ReadAfterWrites(ctx context.Context, obj runtime.Object, key client.ObjectKey, read func() error) error {
	unreadable, err := awaitAll(ctx, g.pendingFor(obj, key))
	if err != nil {
		return err
	}
	for {
		readErr := read()
		// The read may have waited for a namespace to start, whose list may be older than the write.
		stillUnreadable, err := awaitAll(ctx, unreadable)
		if err != nil || len(stillUnreadable) == len(unreadable) {
			return cmp.Or(err, readErr)
		}
		unreadable = stillUnreadable
	}
}

type pendingWrite struct {
	part   *part
	object client.ObjectKey
	barrier
}

func awaitAll(ctx context.Context, pending []pendingWrite) (unreadable []pendingWrite, err error) {
	for _, w := range pending {
		isReadable, err := w.part.await(ctx, w.object, w.barrier)
		if err != nil {
			return nil, err
		}
		if !isReadable {
			unreadable = append(unreadable, w)
		}
	}
	return unreadable, nil
}

func (g *Group) pendingFor(obj runtime.Object, key client.ObjectKey) (pending []pendingWrite) {
	for _, c := range g.Caches() {
		p := c.partsOf(obj, key.Name == "")
		if p == nil {
			continue
		}
		if p.clusterScoped {
			key.Namespace = ""
		}
		for _, part := range p.all {
			for object, b := range part.barriers.before(key) {
				pending = append(pending, pendingWrite{part, object, b})
			}
		}
	}
	return pending
}

// partsOf returns nil for a kind that is not watched. The read that follows has any error.
func (c *Cache) partsOf(obj runtime.Object, isList bool) *parts {
	id, _ := c.identify(obj)
	if list, ok := obj.(client.ObjectList); ok && isList {
		id, _ = c.identifyItems(list)
	}
	if k := c.find(id); k != nil {
		return k.parts.Load()
	}
	return nil
}
