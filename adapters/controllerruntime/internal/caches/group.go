// Package caches is the informers and reads of a controller-runtime cache whose namespaces are
// the keys of a Lifecycle. It knows nothing of controllers, shards or drains, and leaves to
// its caller which tenants a List over all namespaces must hold.
package caches

import (
	"context"
	"slices"
	"sync/atomic"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// clusterKey is the pinned key of the watches that span the cluster. A pinned namespace of
// that name may share it, as each View runs in one key only.
const clusterKey = "cluster"

// An Event is what happened to one cached object. That may be packed, and then has only its name,
// UID, resource version, labels, finalizers and time of deletion.
type Event = informerset.Event[string, client.Object]

// Options configure a Group. The functions are all required.
type Options struct {
	// These are the fields of the same names in controllerruntime.Options.
	ClusterWide      bool
	ClusterWideKinds []client.Object
	OptionalKinds    []client.Object
	Compact          bool
	MaxBytesPerKey   int64

	// Run runs the Lifecycle, from when the first cache starts until the last one stops.
	Run func(ctx context.Context) error
	// Stopping is called just before the context of Run ends.
	Stopping func()
	// Synced is called when a kind becomes readable in a tenant that has started, and with ""
	// for a kind that does not follow the tenants. It runs under a lock, and must not block.
	Synced func(namespace string)
	// Deliver must call handle, which gives an event to one handler.
	Deliver func(e Event, handle func(Event))
	// HasInitialList reports whether handlers receive their first objects with isInInitialList set.
	HasInitialList func() bool
}

// A Group is the caches that share the tenants of one Lifecycle.
type Group struct {
	opts      Options
	lifecycle *lifecycle.Lifecycle[string]
	runner    runner
	caches    atomic.Pointer[[]*Cache] // copied on write, under the runner's lock
	// discoveries has the optional kinds to ask the server about.
	discoveries *kit.Queue[string, *Informer]
	// sweeps has the collections that have barriers.
	sweeps *kit.Queue[string, Collection]

	// tenants has a key for each tenant.
	tenants *informerset.Set[string]
	// pinned holds what does not follow the tenants: cluster-scoped kinds, and the namespaces
	// that cache.Options name. It runs in the root scope, so the tenants' cleanups can read it.
	pinned *informerset.Set[string]
	// pinnedSynced is notified when a kind has synced in one of the keys of pinned.
	pinnedSynced signals.Change
}

// NewGroup returns a Group, which the caller must start for each key of lc.
func NewGroup(lc *lifecycle.Lifecycle[string], opts Options) *Group {
	g := &Group{opts: opts, lifecycle: lc, runner: runner{ended: signals.NewLatch("lifecycle")}}
	g.caches.Store(&[]*Cache{})
	rediscover := func(ctx context.Context, inf *Informer) error { return inf.rediscover(ctx) }
	g.discoveries = kit.NewQueue(lc.Root(), "optional kind", discoveryWorkers, rediscover)
	g.sweeps = kit.NewQueue(lc.Root(), "writes to", sweepWorkers, g.sweep)
	g.tenants = informerset.New(informerset.Options[string]{
		Tolerant:       true,
		Synced:         opts.Synced,
		MaxBytesPerKey: opts.MaxBytesPerKey,
	})
	g.tenants.Bind(lc)
	g.pinned = informerset.New(informerset.Options[string]{
		Tolerant: true,
		Synced: func(string) {
			g.pinnedSynced.Notify()
			opts.Synced("")
		},
	})
	return g
}

// Start implements lifecycle.Subscriber. It watches every cache's kinds in one tenant.
func (g *Group) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	scope.Defer(func(context.Context) error {
		g.dropBarriers(scope.Key())
		return nil
	})
	return g.tenants.Start(ctx, scope)
}

// Caches returns the Group's caches, in the order that they were made. The caller must not change the
// slice.
func (g *Group) Caches() []*Cache { return *g.caches.Load() }

// IsPinned reports whether cache.Options name namespace, which is then watched whether it is
// a tenant or not.
func (g *Group) IsPinned(namespace string) bool {
	return slices.ContainsFunc(g.Caches(), func(c *Cache) bool { return c.pinned[namespace] })
}

// Holds reports whether an object of any kind is cached under key.
func (g *Group) Holds(key client.ObjectKey) bool {
	for inf := range g.informers {
		parts := inf.parts.Load()
		if parts == nil || parts.clusterScoped != (key.Namespace == "") {
			continue
		}
		part, viewKey := parts.locate(key.Namespace)
		if part == nil {
			continue
		}
		if _, err := part.view.Get(viewKey, part.nameOf(key.Namespace, key.Name)); err == nil {
			return true
		}
	}
	return false
}

// ReplayPinned gives handlers, as new, every object that does not follow the tenants.
func (g *Group) ReplayPinned() {
	for inf := range g.informers {
		for _, part := range inf.parts.Load().pinnedParts() {
			// If the kind has yet to sync, the handlers will receive its objects anyway.
			objs, _ := part.view.List(part.key)
			part.view.Replay(part.key, objs...)
		}
	}
}

// informers yields the Informers of all caches.
func (g *Group) informers(yield func(*Informer) bool) {
	for _, c := range g.Caches() {
		for _, inf := range c.informers() {
			if !yield(inf) {
				return
			}
		}
	}
}

// inBackground runs f on a goroutine of the root scope, once the Lifecycle runs. f must return when
// its cache's context ends. It reports false, and does not run f, if the root scope has stopped.
func (g *Group) inBackground(f func()) (started bool) {
	return g.lifecycle.Root().Go(func(context.Context) error {
		f()
		return nil
	})
}
