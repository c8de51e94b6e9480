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

	parts         atomic.Pointer[partSet] // nil while an optional kind is not served
	discoveryErr  atomic.Pointer[error]   // why it is not known whether an optional kind is installed
	tried, synced signals.Latch
	isRequired    atomic.Bool
	isRemoved     atomic.Bool
	indexes       sync.Map // from name to client.IndexerFunc

	mu            sync.Mutex // for changes to parts, indexes and registrations
	registrations map[*registration]bool
}

func newInformer(c *Cache, id kindID) *Informer {
	inf := &Informer{
		cache: c, id: id, declaredAt: time.Now(), registrations: map[*registration]bool{},
		tried: signals.NewLatch(id.gvk.String()), synced: signals.NewLatch(id.gvk.String()),
	}
	inf.ctx, inf.cancel = context.WithCancel(c.ctx) // markRemoved cancels it
	return inf
}

// start takes a nil mapping for an optional kind that is not served.
func (inf *Informer) start(mapping *meta.RESTMapping, u use) error {
	g := inf.cache.group
	if mapping == nil {
		g.inBackground(func() { g.discoveries.Add(inf) })
	} else if err := inf.install(mapping, u); err != nil {
		return err
	}
	g.inBackground(func() {
		probes := map[*part]*informerset.Registration{}
		if p := inf.parts.Load(); p != nil {
			for _, part := range p.all {
				probes[part] = part.view.Handle(func(context.Context, Event) {})
				defer probes[part].Remove()
			}
		}
		if inf.awaitAttempts(inf.ctx, probes) {
			inf.tried.Release()
		}
		if inf.tried.IsDone() && inf.awaitWhole(inf.ctx, probes) {
			inf.synced.Release()
		}
	})
	return nil
}

// install starts the watches, and gives them the indexes and handlers so far.
func (inf *Informer) install(mapping *meta.RESTMapping, u use) error {
	inf.mu.Lock()
	defer inf.mu.Unlock()
	if inf.isRemoved.Load() {
		return nil
	}
	p, err := inf.watch(mapping, u)
	if err != nil {
		return err
	}
	err = p.indexNamespaces()
	for name, values := range inf.indexes.Range {
		err = errors.Join(err, p.index(name.(string), values.(client.IndexerFunc)))
	}
	inf.parts.Store(p)
	for r := range inf.registrations {
		r.attach(p)
	}
	return err
}

// uninstall blocks until the handlers have returned.
func (inf *Informer) uninstall(ctx context.Context) {
	inf.mu.Lock()
	p := inf.parts.Load()
	if !inf.isRemoved.Load() {
		inf.parts.Store(nil)
	}
	inf.mu.Unlock()
	if p != nil {
		p.close(ctx)
	}
}

func (inf *Informer) markRemoved() {
	inf.isRemoved.Store(true)
	inf.cancel()
}

func (inf *Informer) isOptional() bool { return inf.cache.optional[inf.id.gvk.GroupKind()] }

// requestFailed returns what to call with the error of a list or a watch.
func (inf *Informer) requestFailed(resource string) func(error) {
	// Handlers such as client-go's default take names from it. It never runs.
	named := toolscache.NewReflectorWithOptions(&toolscache.ListWatch{}, nil, nil, toolscache.ReflectorOptions{Name: resource, TypeDescription: inf.id.gvk.String()})
	return func(err error) {
		if apierrors.IsNotFound(err) && inf.isOptional() {
			inf.cache.group.discoveries.AddAfter(inf, discoveryDelay)
		}
		if handler := inf.cache.DefaultWatchErrorHandler; handler != nil {
			handler(inf.cache.ctx, named, err)
		}
	}
}

// String names the kind in status.
func (inf *Informer) String() string {
	return inf.id.gvk.GroupKind().String() + "/" + inf.id.gvk.Version
}

// HasSynced implements cache.Informer.
func (inf *Informer) HasSynced() bool { return inf.synced.IsDone() }

// HasSyncedChecker implements cache.Informer.
func (inf *Informer) HasSyncedChecker() toolscache.DoneChecker { return inf.synced }

// IsStopped implements cache.Informer.
func (inf *Informer) IsStopped() bool { return inf.ctx.Err() != nil }

func (inf *Informer) stoppedError() error {
	return fmt.Errorf("controllerruntime: the informer of %s has stopped", inf.id.gvk.Kind)
}
