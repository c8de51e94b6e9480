package informerset

import (
	"errors"
	"fmt"
	"sync"

	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/internal/panics"
)

// A Factory is a shared informer factory. Typed, generated, dynamic and
// metadata factories all fit.
type Factory interface {
	Start(stop <-chan struct{})
	Shutdown()
}

// Factories makes a Factory for each run of each key, which all feeds on it
// within one Set share. The Set starts it, cancels it and shuts it down.
type Factories[K comparable, F Factory] struct {
	id         factoryID
	newFactory func(K) (F, error)
}

// factoryID is compared by address, so it must not be empty.
type factoryID struct{ _ byte }

// NewFactories returns Factories that call newFactory, which must return a new
// factory each time: one that has been shut down cannot start again.
func NewFactories[K comparable, F Factory](newFactory func(key K) (F, error)) *Factories[K, F] {
	return &Factories[K, F]{newFactory: newFactory}
}

// factoryRuns are the factories of one run.
type factoryRuns struct {
	// setup serialises making, extending and starting them, so that none
	// starts an informer that another kind is still setting up. Only streams'
	// own goroutines take it, and shutDown after they have returned.
	setup     sync.Mutex
	factories map[*factoryID]Factory
	started   map[*factoryID]bool
	// An informer is known by its store, because a typed factory of client-go
	// v0.37 wraps the same informer anew each time that it is asked for it.
	informers map[cache.Store]*errorFanOut

	stop chan struct{} // closed before shutDown, which waits but stops nothing
}

// errorsOf takes over informer's watch error handler, which is possible only
// before it starts. r.setup is held.
func (r *factoryRuns) errorsOf(informer sharedInformer) (*errorFanOut, error) {
	fanOut := r.informers[informer.GetStore()]
	if fanOut != nil {
		return fanOut, nil
	}
	fanOut = &errorFanOut{}
	if err := informer.SetWatchErrorHandlerWithContext(fanOut.receive); err != nil {
		return nil, fmt.Errorf("the Set must be the one to start the informer: %w", err)
	}
	r.informers[informer.GetStore()] = fanOut
	return fanOut, nil
}

// An informerUser is a stream, which may need an informer from a factory.
type informerUser interface {
	informerIn(origin *factoryID, f Factory) sharedInformer
}

// start starts what is new in f. That includes informers that were requested
// when f was made, so the other streams' error handlers must be in place first.
// r.setup is held.
func (r *factoryRuns) start(origin *factoryID, f Factory, kinds []informerUser) {
	if !r.started[origin] {
		for _, s := range kinds {
			_ = panics.Catch(func() (err error) { // the stream meets the same error itself
				if informer := s.informerIn(origin, f); informer != nil {
					_, err = r.errorsOf(informer)
				}
				return err
			})
		}
		r.started[origin] = true
	}
	f.Start(r.stop)
}

func (r *factoryRuns) shutDown(waitingFor func(error)) error {
	var errs []error
	for _, f := range r.factories {
		waitingFor(errors.New("for an informer factory to shut down, which can take a minute during an outage"))
		errs = append(errs, panics.Catch(func() error {
			f.Shutdown()
			return nil
		}))
	}
	return errors.Join(errs...)
}

// get returns key's factory, making it first if need be. r.setup is held.
func (f *Factories[K, F]) get(r *factoryRuns, key K) (F, error) {
	if factory, ok := r.factories[&f.id]; ok {
		return factory.(F), nil
	}
	factory, err := f.newFactory(key)
	if err != nil {
		return factory, fmt.Errorf("make informer factory: %w", err)
	}
	if Factory(factory) == nil {
		return factory, errors.New("make informer factory: got nil")
	}
	if r.factories == nil {
		r.factories = map[*factoryID]Factory{}
		r.informers = map[cache.Store]*errorFanOut{}
		r.started = map[*factoryID]bool{}
	}
	r.factories[&f.id] = factory
	return factory, nil
}
