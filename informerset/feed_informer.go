package informerset

import (
	"context"
	"errors"
	"fmt"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/internal/listwatch"
)

// errNoSync is the delay of a user's informer or function.
var errNoSync = fmt.Errorf("%w: it has not synced in %v", listwatch.ErrSlow, listwatch.SlowAfter)

type sharedInformer = cache.SharedIndexInformer

// FromFactory feeds a View from the informer that pick chooses in each key's
// factory. pick may be called more than once. The Set sets that informer's
// watch error handler, unless the kind is declared while the informer runs.
// Handlers receive its resyncs as Updated.
//
// An informer hides refused connections, cut connections and 429s from that
// handler, and sleeps through cancellation after them. During an outage, status
// may therefore stay Active, and a stop ends the handlers' events at once but may wait
// a minute for Shutdown. [Reflector] has neither limit.
//
// Status names an informer that has not synced in five seconds. For a kind that is
// declared after its informer has started, that is the only error that it can show.
func FromFactory[K comparable, T metav1.Object, F Factory](
	factories *Factories[K, F], pick func(F) cache.SharedIndexInformer, opts FeedOptions[T],
) Feed[K, T] {
	if factories == nil || factories.newFactory == nil || pick == nil {
		return Feed[K, T]{err: errNilArgument}
	}
	filler := &informerFiller[K, T, F]{factories: factories, pick: pick}
	return Feed[K, T]{
		opts:      opts,
		mode:      "factory",
		origin:    &factories.origin,
		pick:      func(f Factory) sharedInformer { return pick(f.(F)) },
		newFeeder: perKey(filler.fill),
	}
}

// FromInformer feeds a View from a bare informer, which newInformer makes for
// each run of each key and the Set runs. The limits of [FromFactory] apply.
func FromInformer[K comparable, T metav1.Object](
	newInformer func(key K) cache.SharedIndexInformer, opts FeedOptions[T],
) Feed[K, T] {
	if newInformer == nil {
		return Feed[K, T]{err: errNilArgument}
	}
	factories := NewFactories(func(key K) (*loneInformer, error) {
		return &loneInformer{informer: newInformer(key)}, nil
	})
	return FromFactory(factories, func(f *loneInformer) sharedInformer { return f.informer }, opts)
}

// A loneInformer is a Factory of one informer.
type loneInformer struct {
	informer sharedInformer
	once     sync.Once
	running  sync.WaitGroup
}

func (f *loneInformer) Start(stop <-chan struct{}) {
	f.once.Do(func() { f.running.Go(func() { f.informer.Run(stop) }) })
}

func (f *loneInformer) Shutdown() { f.running.Wait() }

// An informerFiller fills streams from the informer that pick chooses in each key's factory.
type informerFiller[K comparable, T metav1.Object, F Factory] struct {
	factories *Factories[K, F]
	pick      func(F) sharedInformer
}

// fill blocks until the informer has synced, or ctx ends. The informer goes on feeding the stream
// after that.
func (f *informerFiller[K, T, F]) fill(ctx context.Context, to sink[K, T]) error {
	leaveGate, err := to.awaitAdmission(ctx)
	if err != nil {
		return err
	}
	defer leaveGate()
	h := &informerHandler[K, T]{ctx: ctx, to: to, leaveGate: leaveGate}
	if err := f.attach(h); err != nil {
		return err
	}
	hasSynced := h.awaitSync()
	if hasSynced {
		h.markSynced()
	}
	return nil
}

// attach adds h to its key's informer, and starts that informer's factory.
func (f *informerFiller[K, T, F]) attach(h *informerHandler[K, T]) error {
	r, streams := h.to.factories()
	r.setup.Lock()
	defer r.setup.Unlock()
	factory, err := f.factories.get(r, h.to.key())
	if err != nil {
		return err
	}
	h.informer = f.pick(factory)
	if h.informer == nil {
		return errors.New("got a nil informer")
	}
	origin := &f.factories.origin
	fanOut, err := r.errorsOf(h.informer)
	if err != nil {
		if !r.started[origin] {
			return err
		}
		// The informer has started with its factory, before this kind was declared.
		fanOut = &errorFanOut{}
		h.missesErrors = true
	}
	h.registration, err = h.informer.AddEventHandler(h)
	if err != nil {
		return err
	}
	h.to.setCleanUp(func() {
		fanOut.remove(h)
		// This fails only for another informer's registration.
		_ = h.informer.RemoveEventHandler(h.registration)
	})
	fanOut.add(h, h.informer.HasSynced())
	r.start(origin, factory, streams)
	return nil
}

// informerIn returns the informer that s needs from f, which origin has made. It returns nil if s
// is fed from elsewhere.
func (s *stream[K, T]) informerIn(origin *feedOrigin, f Factory) sharedInformer {
	if s.view.id.origin != origin {
		return nil
	}
	return s.view.pick(f)
}
