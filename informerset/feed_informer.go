package informerset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/problems"
)

// An informer never says that it has recovered. It retries at most a minute
// apart, so this long without a new error means that it has.
const quietMeansHealed = 70 * time.Second

var errNoSync = fmt.Errorf("%w: it has not synced in %v", listwatch.ErrSlow, listwatch.SlowAfter)

type sharedInformer = cache.SharedIndexInformer

// FromFactory feeds a View from the informer that pick chooses in each key's
// factory. pick may be called more than once. The Set sets that informer's
// watch error handler, unless the kind is declared while the informer runs.
// Handlers receive its resyncs as Updated.
//
// An informer hides refused connections, cut connections and 429s from that
// handler, and sleeps through cancellation after them. During an outage, status
// may therefore stay Active, and a stop silences handlers at once but may wait a
// minute for Shutdown. [Reflector] has neither limit.
//
// Status names an informer that has not synced in five seconds. For a kind that is
// declared after its informer has started, that is the only error that it can show.
func FromFactory[K comparable, T metav1.Object, F Factory](
	factories *Factories[K, F], pick func(F) cache.SharedIndexInformer, opts FeedOptions[T],
) Feed[K, T] {
	feed := Feed[K, T]{opts: opts, mode: "factory", err: required(factories != nil && factories.newFactory != nil && pick != nil)}
	if feed.err == nil {
		feed.origin = &factories.id
		feed.pick = func(f Factory) sharedInformer { return pick(f.(F)) }
		feed.newFeeder = each((&informerFiller[K, T, F]{factories: factories, pick: pick}).fill)
	}
	return feed
}

// FromInformer feeds a View from a bare informer, which newInformer makes for
// each run of each key and the Set runs. The limits of [FromFactory] apply.
func FromInformer[K comparable, T metav1.Object](
	newInformer func(key K) cache.SharedIndexInformer, opts FeedOptions[T],
) Feed[K, T] {
	if newInformer == nil {
		return Feed[K, T]{err: required(false)}
	}
	factories := NewFactories(func(key K) (*loneInformer, error) { return &loneInformer{informer: newInformer(key)}, nil })
	return FromFactory(factories, func(f *loneInformer) sharedInformer { return f.informer }, opts)
}

type loneInformer struct {
	informer sharedInformer
	once     sync.Once
	running  sync.WaitGroup
}

func (f *loneInformer) Start(stop <-chan struct{}) {
	f.once.Do(func() { f.running.Go(func() { f.informer.Run(stop) }) })
}

func (f *loneInformer) Shutdown() { f.running.Wait() }

type informerFiller[K comparable, T metav1.Object, F Factory] struct {
	factories *Factories[K, F]
	pick      func(F) sharedInformer
}

func (f *informerFiller[K, T, F]) fill(ctx context.Context, to sink[K, T]) error {
	answered, err := to.awaitTurn(ctx)
	if err != nil {
		return err
	}
	defer answered()
	tap, err := f.attach(&informerTap[K, T]{ctx: ctx, to: to, answered: answered})
	if err != nil {
		return err
	}
	slowAt := time.Now().Add(listwatch.SlowAfter)
	// client-go v0.34 has no channel for this, and its own wait polls at 100 ms.
	for pause := time.Millisecond; !tap.registration.HasSynced(); pause = min(pause+pause/4, 50*time.Millisecond) {
		if !backoff.Sleep(ctx, pause) {
			return nil
		}
		if !slowAt.IsZero() && time.Now().After(slowAt) {
			slowAt = time.Time{}
			tap.slow()
		}
	}
	to.synced()
	tap.healIfQuiet(true)
	return nil
}

func (f *informerFiller[K, T, F]) attach(tap *informerTap[K, T]) (*informerTap[K, T], error) {
	r, siblings := tap.to.factories()
	r.setup.Lock()
	defer r.setup.Unlock()
	factory, err := f.factories.get(r, tap.to.key())
	if err != nil {
		return nil, err
	}
	tap.informer = f.pick(factory)
	if tap.informer == nil {
		return nil, errors.New("got a nil informer")
	}
	fanOut, err := r.errorsOf(tap.informer)
	if err != nil {
		if !r.started[&f.factories.id] {
			return nil, err
		}
		fanOut, tap.deaf = &errorFanOut{}, true // it started with its factory, before this kind was declared
	}
	tap.registration, err = tap.informer.AddEventHandler(tap)
	if err != nil {
		return nil, err
	}
	tap.to.onRelease(func() {
		fanOut.remove(tap)
		_ = tap.informer.RemoveEventHandler(tap.registration) // fails only for another informer's registration
	})
	fanOut.add(tap, tap.informer.HasSynced())
	r.start(&f.factories.id, factory, siblings)
	return tap, nil
}

// informerIn returns the informer that s needs from f, or nil.
func (s *stream[K, T]) informerIn(origin *factoryID, f Factory) sharedInformer {
	if s.view.id.origin != origin {
		return nil
	}
	return s.view.pick(f)
}

// errorFanOut shares an informer's one watch error handler between Views.
type errorFanOut struct {
	mu   sync.Mutex
	taps []errorTap
	last error
}

type errorTap interface{ failed(error) }

// add also tells tap why an informer that is already running has not synced.
func (f *errorFanOut) add(tap errorTap, synced bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.taps = append(f.taps, tap)
	if f.last != nil && !synced {
		tap.failed(f.last)
	}
}

func (f *errorFanOut) remove(tap errorTap) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.taps = slices.DeleteFunc(f.taps, func(other errorTap) bool { return other == tap })
}

func (f *errorFanOut) receive(_ context.Context, _ *cache.Reflector, err error) {
	if err == io.EOF || listwatch.IsExpired(err) { //nolint:errorlint // a list that was cut off wraps it
		return // a watch ended in the ordinary way
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last = err
	for _, tap := range f.taps {
		tap.failed(err)
	}
}

// An informerTap passes one informer's events and errors to a stream.
type informerTap[K comparable, T metav1.Object] struct {
	ctx          context.Context
	to           sink[K, T]
	answered     func()
	informer     sharedInformer
	registration cache.ResourceEventHandlerRegistration
	deaf         bool // the informer's errors go elsewhere

	mu            sync.Mutex
	failedAt      time.Time // zero while healthy
	failedVersion string
	polling       bool
	synced        bool // the stream has, which is later than the informer
}

func (t *informerTap[K, T]) OnAdd(obj any, _ bool) { t.apply(obj, false) }

func (t *informerTap[K, T]) OnUpdate(old, obj any) {
	// A resync passes one object as both. A new list repeats all, as copies.
	if v := reflect.ValueOf(obj); v.Kind() == reflect.Pointer && old == obj || !reflect.DeepEqual(old, obj) {
		t.apply(obj, false)
	}
}

func (t *informerTap[K, T]) OnDelete(obj any) {
	tombstone, ok := obj.(cache.DeletedFinalStateUnknown)
	if !ok {
		t.apply(obj, true)
	} else if namespace, name, err := cache.SplitMetaNamespaceKey(tombstone.Key); err == nil {
		t.to.apply(store.Item[T]{Name: store.Name{Namespace: namespace, Name: name}, Gone: true})
	}
}

func (t *informerTap[K, T]) apply(obj any, deleted bool) {
	raw, ok := obj.(runtime.Object)
	if !ok {
		t.failed(fmt.Errorf("the informer holds a %T, which is not a runtime.Object", obj))
		return
	}
	if deleted {
		t.to.Delete(raw)
	} else {
		t.to.Put(raw)
	}
}

func (t *informerTap[K, T]) failed(err error) {
	err = problems.Keep(err)
	version := t.informer.LastSyncResourceVersion()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failedAt, t.failedVersion = time.Now(), version
	t.answered()
	t.to.report(err, true)
	if !t.polling {
		t.polling = true
		t.to.spawn(func() {
			for backoff.Sleep(t.ctx, time.Second) && !t.healIfQuiet(false) {
			}
		})
	}
}

// slow reports an informer that neither syncs nor says why. A deaf tap will never
// learn of a failure, so this has to count as one.
func (t *informerTap[K, T]) slow() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failedAt.IsZero() {
		t.to.report(errNoSync, t.deaf)
	}
}

// healIfQuiet clears the last error once the informer has moved on from it, or
// has just synced. It reports whether polling can end.
func (t *informerTap[K, T]) healIfQuiet(justSynced bool) bool {
	version := t.informer.LastSyncResourceVersion()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.synced = t.synced || justSynced
	movedOn := version != t.failedVersion || time.Since(t.failedAt) >= quietMeansHealed
	movedOn = movedOn || justSynced && version == "" // fake clients have no versions
	if !t.failedAt.IsZero() && (!t.synced || !movedOn) {
		return false
	}
	t.failedAt, t.polling = time.Time{}, t.polling && justSynced
	t.to.report(nil, false)
	return true
}
