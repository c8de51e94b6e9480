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

	parts        atomic.Pointer[partSet] // nil while an optional kind is not served
	discoveryErr atomic.Pointer[error]   // why it is not known whether an optional kind is installed
	tried        signals.Latch           // each initial namespace has synced or failed
	synced       signals.Latch           // in addition, a watch on the whole cluster has synced
	isRequired   atomic.Bool             // a controller, a handler or an index needs the kind
	isRemoved    atomic.Bool
	indexes      sync.Map // from name to client.IndexerFunc

	mu            sync.Mutex // for changes to parts, indexes and registrations
	registrations map[*registration]bool
}

func newInformer(c *Cache, id kindID) *Informer {
	inf := &Informer{
		cache:         c,
		id:            id,
		declaredAt:    time.Now(),
		tried:         signals.NewLatch(id.gvk.String()),
		synced:        signals.NewLatch(id.gvk.String()),
		registrations: map[*registration]bool{},
	}
	inf.ctx, inf.cancel = context.WithCancel(c.ctx)
	return inf
}

// start starts the kind's watches, and the wait for its first sync. mapping is nil for an optional
// kind that is not served, which is then looked for in the background.
func (inf *Informer) start(mapping *meta.RESTMapping, u use) error {
	g := inf.cache.group
	if mapping == nil {
		g.inBackground(func() { g.discoveries.Add(inf) })
	} else if err := inf.install(mapping, u); err != nil {
		return err
	}
	g.inBackground(inf.awaitFirstSync)
	return nil
}

// install starts the watches, and gives them the indexes and handlers so far.
func (inf *Informer) install(mapping *meta.RESTMapping, u use) error {
	inf.mu.Lock()
	defer inf.mu.Unlock()
	if inf.isRemoved.Load() {
		return nil
	}
	parts, err := inf.watch(mapping, u)
	if err != nil {
		return err
	}
	err = parts.indexNamespaces()
	for name, values := range inf.indexes.Range {
		err = errors.Join(err, parts.index(name.(string), values.(client.IndexerFunc)))
	}
	inf.parts.Store(parts)
	for r := range inf.registrations {
		r.attach(parts)
	}
	return err
}

// uninstall stops the watches, and blocks until the handlers have returned. A removed Informer keeps
// its closed parts, so that reads fail as for a kind that is not watched, and not as for one that is
// absent.
func (inf *Informer) uninstall(ctx context.Context) {
	inf.mu.Lock()
	parts := inf.parts.Load()
	if !inf.isRemoved.Load() {
		inf.parts.Store(nil)
	}
	inf.mu.Unlock()
	if parts != nil {
		parts.close(ctx)
	}
}

// markRemoved stops the Informer's goroutines and its events. Its watches go on until uninstall.
func (inf *Informer) markRemoved() {
	inf.isRemoved.Store(true)
	inf.cancel()
}

func (inf *Informer) isOptional() bool { return inf.cache.optional[inf.id.gvk.GroupKind()] }

// requestFailed returns the function to call with the error of a list or a watch. It passes that to
// the user's DefaultWatchErrorHandler, and takes a 404 as a hint that an optional kind has gone.
func (inf *Informer) requestFailed(resource string) func(error) {
	// An error handler is given a Reflector, from which client-go's default takes names. It never runs.
	named := toolscache.NewReflectorWithOptions(&toolscache.ListWatch{}, nil, nil, toolscache.ReflectorOptions{
		Name:            resource,
		TypeDescription: inf.id.gvk.String(),
	})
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
