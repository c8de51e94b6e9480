package caches

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
	"github.com/tenure/tenure/informerset"
)

// An Informer is one kind across all namespaces. It implements cache.Informer.
// registration.go has its handlers, index.go its indexes, and sync.go its first sync.
type Informer struct {
	cache      *Cache
	id         kindID
	declaredAt time.Time
	// ctx ends when it is removed, or its cache stops.
	ctx    context.Context
	cancel context.CancelFunc

	parts         atomic.Pointer[parts] // nil while an optional kind is not served
	doubt         atomic.Pointer[error] // why it is not known whether an optional kind is installed
	tried, synced signals.Latch
	isAsked       atomic.Bool
	isRemoved     atomic.Bool
	indexes       sync.Map // from name to client.IndexerFunc

	mu            sync.Mutex // for changes to parts, indexes and registrations
	registrations map[*registration]bool
}

func newInformer(c *Cache, id kindID) *Informer {
	k := &Informer{
		cache: c, id: id, declaredAt: time.Now(), registrations: map[*registration]bool{},
		tried: signals.NewLatch(id.gvk.String()), synced: signals.NewLatch(id.gvk.String()),
	}
	k.ctx, k.cancel = context.WithCancel(c.ctx) // markRemoved cancels it
	return k
}

// start takes a nil mapping for an optional kind that is not served.
func (k *Informer) start(mapping *meta.RESTMapping, u use) error {
	g := k.cache.group
	if mapping == nil {
		g.inBackground(func() { g.looks.Add(k) })
	} else if err := k.install(mapping, u); err != nil {
		return err
	}
	g.inBackground(func() {
		probes := map[*part]*informerset.Registration{}
		if p := k.parts.Load(); p != nil {
			for _, part := range p.all {
				probes[part] = part.view.Handle(func(context.Context, Event) {})
				defer probes[part].Remove()
			}
		}
		if k.awaitAttempts(k.ctx, probes) {
			k.tried.Release()
		}
		if k.tried.IsDone() && k.awaitWhole(k.ctx, probes) {
			k.synced.Release()
		}
	})
	return nil
}

// install starts the watches, and gives them the indexes and handlers so far.
func (k *Informer) install(mapping *meta.RESTMapping, u use) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.isRemoved.Load() {
		return nil
	}
	p, err := k.watch(mapping, u)
	if err != nil {
		return err
	}
	err = p.indexNamespaces()
	for name, values := range k.indexes.Range {
		err = errors.Join(err, p.index(name.(string), values.(client.IndexerFunc)))
	}
	k.parts.Store(p)
	for r := range k.registrations {
		r.attach(p)
	}
	return err
}

// uninstall blocks until the handlers have returned.
func (k *Informer) uninstall(ctx context.Context) {
	k.mu.Lock()
	p := k.parts.Load()
	if !k.isRemoved.Load() {
		k.parts.Store(nil)
	}
	k.mu.Unlock()
	if p != nil {
		p.close(ctx)
	}
}

func (k *Informer) markRemoved() {
	k.isRemoved.Store(true)
	k.cancel()
}

func (k *Informer) isOptional() bool { return k.cache.optional[k.id.gvk.GroupKind()] }

// requestFailed returns what to call with the error of a list or a watch.
func (k *Informer) requestFailed(resource string) func(error) {
	// Handlers such as client-go's default take names from it. It never runs.
	named := toolscache.NewReflectorWithOptions(&toolscache.ListWatch{}, nil, nil, toolscache.ReflectorOptions{Name: resource, TypeDescription: k.id.gvk.String()})
	return func(err error) {
		if apierrors.IsNotFound(err) && k.isOptional() {
			k.cache.group.looks.AddAfter(k, lookAfterMiss)
		}
		if handler := k.cache.DefaultWatchErrorHandler; handler != nil {
			handler(k.cache.ctx, named, err)
		}
	}
}

// String names the kind in status.
func (k *Informer) String() string { return k.id.gvk.GroupKind().String() + "/" + k.id.gvk.Version }

// HasSynced implements cache.Informer.
func (k *Informer) HasSynced() bool { return k.synced.IsDone() }

// HasSyncedChecker implements cache.Informer.
func (k *Informer) HasSyncedChecker() toolscache.DoneChecker { return k.synced }

// IsStopped implements cache.Informer.
func (k *Informer) IsStopped() bool { return k.ctx.Err() != nil }

func (k *Informer) stoppedError() error {
	return fmt.Errorf("controllerruntime: the informer of %s has stopped", k.id.gvk.Kind)
}
