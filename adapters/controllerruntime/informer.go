package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

// A controller has 2 minutes for two waits, of two rounds each if a namespace hangs.
const progressRound = 15 * time.Second

type event = informerset.Event[string, client.Object]

// An informer is one kind across all namespaces. It implements cache.Informer.
// registration.go has its handlers.
type informer struct {
	cache   *tenantCache
	id      kindID
	parts   atomic.Pointer[parts] // nil while an optional kind is absent
	synced  latch
	removed latch
	indexes sync.Map // from name to client.IndexerFunc

	missed     chan struct{}         // a request has got a 404
	lookFailed atomic.Pointer[error] // the last look for an absent kind

	mu            sync.Mutex // for changes to parts, indexes and registrations
	registrations map[*registration]bool
}

// newInformer takes a nil mapping for an optional kind that is absent.
func newInformer(c *tenantCache, id kindID, mapping *meta.RESTMapping, onlyRead bool) (*informer, error) {
	k := &informer{
		cache: c, id: id, synced: newLatch(id.gvk.String()), removed: newLatch(id.gvk.String()),
		missed: make(chan struct{}, 1), registrations: map[*registration]bool{},
	}
	if mapping != nil {
		if err := k.install(mapping, onlyRead); err != nil {
			return nil, err
		}
	}
	if c.optional[id.gvk.GroupKind()] {
		c.goroutines.run(k.followInstallation)
	}
	c.goroutines.run(func(ctx context.Context) {
		probes := map[*part]*informerset.Registration{}
		if p := k.parts.Load(); p != nil {
			for _, part := range p.all {
				probes[part] = part.view.Handle(func(context.Context, event) {})
				defer probes[part].Remove()
			}
		}
		k.releaseWhenReceived(ctx, probes, k.synced)
	})
	return k, nil
}

// install starts the watches, and gives them the indexes and handlers so far.
func (k *informer) install(mapping *meta.RESTMapping, onlyRead bool) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.removed.isDone() {
		return nil
	}
	p, err := k.watch(mapping, onlyRead)
	if err != nil {
		return err
	}
	err = p.index(namespaceIndex, anyObject)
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
func (k *informer) uninstall(ctx context.Context) {
	k.mu.Lock()
	p := k.parts.Load()
	if !k.removed.isDone() {
		k.parts.Store(nil)
	}
	k.mu.Unlock()
	if p != nil {
		p.close(ctx)
	}
}

// requestFailed returns what to call with the error of a list or a watch.
func (k *informer) requestFailed(resource string) func(error) {
	// Handlers such as client-go's default take names from it. It never runs.
	named := toolscache.NewReflectorWithOptions(&toolscache.ListWatch{}, nil, nil, toolscache.ReflectorOptions{Name: resource, TypeDescription: k.id.gvk.String()})
	return func(err error) {
		if apierrors.IsNotFound(err) {
			select {
			case k.missed <- struct{}{}:
			default:
			}
		}
		if handler := k.cache.DefaultWatchErrorHandler; handler != nil {
			handler(k.cache.goroutines.context(), named, err)
		}
	}
}

// periods returns each resync period that one of the kind's parts can have.
func (k *informer) periods() []time.Duration {
	periods := []time.Duration{*k.cache.configOf(k.id.gvk, cache.Config{}, cache.Config{}).SyncPeriod}
	for _, config := range k.cache.placesOf(k.id.gvk) {
		periods = append(periods, *config.SyncPeriod)
	}
	slices.Sort(periods)
	return slices.Compact(periods)
}

// releaseWhenReceived blocks until each initial namespace has failed once, or has
// synced and been received by the handlers.
func (k *informer) releaseWhenReceived(ctx context.Context, handlers map[*part]*informerset.Registration, l latch) {
	p := k.parts.Load()
	if !k.cache.started.wait(ctx, nil) || p != nil && p.tenants != nil && k.cache.tenants.lifecycle.WaitReady(ctx) != nil {
		return
	}
	waitWhileProgressing(ctx, handlers)
	if ctx.Err() == nil {
		l.release()
	}
}

// waitWhileProgressing counts namespaces that hang as failed, or one of them would
// make a controller time out and end the manager.
func waitWhileProgressing(ctx context.Context, handlers map[*part]*informerset.Registration) {
	for before := math.MaxInt; ; {
		round, cancel := context.WithTimeout(ctx, progressRound)
		for _, handler := range handlers {
			_ = handler.Wait(round) // a namespace that failed is in the Lifecycle's status
		}
		timedOut := round.Err() != nil && ctx.Err() == nil
		cancel()
		if !timedOut {
			return
		}
		unsynced := 0
		for part := range handlers {
			_, missing := part.view.ListSynced()
			unsynced += len(missing)
		}
		if unsynced > 0 && unsynced >= before {
			return
		}
		before = unsynced
	}
}

func (k *informer) HasSynced() bool                          { return k.synced.isDone() }
func (k *informer) HasSyncedChecker() toolscache.DoneChecker { return k.synced }
func (k *informer) IsStopped() bool                          { return k.removed.isDone() || isClosed(k.cache.goroutines.ended) }

func (k *informer) stoppedError() error {
	return fmt.Errorf("controllerruntime: the informer of %s has stopped", k.id.gvk.Kind)
}

// AddIndexers takes controller-runtime's convention, in which a field's values
// begin with a namespace. Here each namespace has an index of its own.
func (k *informer) AddIndexers(indexers toolscache.Indexers) error {
	var errs []error
	for name, index := range indexers {
		errs = append(errs, k.addIndex(name, withoutNamespaces(index)))
	}
	return errors.Join(errs...)
}

// withoutNamespaces drops the values that no field selector could ask for.
func withoutNamespaces(index toolscache.IndexFunc) client.IndexerFunc {
	if index == nil {
		return nil // for the View to refuse
	}
	return func(obj client.Object) (bare []string) {
		values, err := index(obj)
		if err != nil {
			panic(err) // as in client-go; the View makes it the error of the query
		}
		for _, value := range values {
			namespace, rest, ok := strings.Cut(value, "/")
			if ok && (namespace == obj.GetNamespace() || namespace == "__all_namespaces") {
				bare = append(bare, rest)
			}
		}
		return bare
	}
}

func (k *informer) addIndex(name string, values client.IndexerFunc) error {
	if k.IsStopped() {
		return k.stoppedError()
	}
	if name == "" || values == nil {
		return fmt.Errorf("controllerruntime: an index of %s needs a name and a function", k.id.gvk.Kind)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, taken := k.indexes.Load(name); taken {
		return fmt.Errorf("controllerruntime: indexer conflict: duplicate index %q of %s", name, k.id.gvk.Kind)
	}
	if p := k.parts.Load(); p != nil {
		if err := p.index(name, values); err != nil {
			return err
		}
	}
	k.indexes.Store(name, values)
	return nil
}

// index adds an index to each part. One that spans namespaces gets it a second
// time, with the namespace in its values.
func (p *parts) index(name string, values client.IndexerFunc) (err error) {
	for _, part := range p.all {
		err = errors.Join(err, part.view.AddIndex(name, values))
		if part.spanning {
			err = errors.Join(err, part.view.AddIndex(inNamespace+name, qualified(values)))
		}
	}
	return err
}

// No user's index can have a name that begins like these.
const inNamespace, namespaceIndex = "\x00in ", "\x00any"

func anyObject(client.Object) []string { return []string{""} }

func qualified(values client.IndexerFunc) client.IndexerFunc {
	return func(obj client.Object) (all []string) {
		for _, value := range values(obj) {
			all = append(all, obj.GetNamespace()+"/"+value)
		}
		return all
	}
}

func fieldIndex(field string) string { return "field:" + field }
