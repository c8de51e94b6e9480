package informerset

import (
	"errors"
	"fmt"
	"sync"

	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/internal/panics"
)

// A Factory is a shared informer factory. Typed, generated, dynamic and
// metadata factories all fit. The Set calls these methods, so your code must not.
type Factory interface {
	// Start starts the informers that have not been started, and runs them until stop is closed.
	Start(stop <-chan struct{})
	// Shutdown blocks until the informers have returned.
	Shutdown()
}

// Factories makes a Factory for each run of each key. All the feeds of one Set that were given the
// same Factories share that Factory. The Set starts it, cancels it and shuts it down.
type Factories[K comparable, F Factory] struct {
	origin     feedOrigin
	newFactory func(K) (F, error)
}

// NewFactories returns Factories that call newFactory, which must return a new
// factory each time: one that has been shut down cannot start again.
func NewFactories[K comparable, F Factory](newFactory func(key K) (F, error)) *Factories[K, F] {
	return &Factories[K, F]{newFactory: newFactory}
}

// runFactories are the informer factories of one run.
type runFactories struct {
	// setup guards the maps. It is held while a kind makes, extends and starts a factory, so that
	// none starts an informer that another kind is still setting up. shutDown needs no lock,
	// because it runs after the streams' goroutines have returned.
	setup     sync.Mutex
	factories map[*feedOrigin]Factory
	started   map[*feedOrigin]bool
	// An informer is known by its store, because a typed factory of client-go
	// v0.37 wraps the same informer anew each time that it is asked for it.
	informers map[cache.Store]*errorFanOut

	stop chan struct{} // closed to stop the informers, for which shutDown only waits
}

// errorsOf returns the fan-out of informer's errors. The first call takes over its watch error
// handler, which is possible only before it starts. r.setup is held.
func (r *runFactories) errorsOf(informer sharedInformer) (*errorFanOut, error) {
	fanOut := r.informers[informer.GetStore()]
	if fanOut != nil {
		return fanOut, nil
	}
	fanOut = &errorFanOut{}
	if err := informer.SetWatchErrorHandlerWithContext(fanOut.handle); err != nil {
		return nil, fmt.Errorf("the Set must be the one to start the informer: %w", err)
	}
	r.informers[informer.GetStore()] = fanOut
	return fanOut, nil
}

// start starts the informers of f that are not running. The first time, that includes those which
// the user requested when f was made, so it first takes over the errors of every stream's informer.
// r.setup is held.
func (r *runFactories) start(origin *feedOrigin, f Factory, streams []runStream) {
	if !r.started[origin] {
		for _, s := range streams {
			// The stream meets the same error or panic itself, and reports it then.
			_ = panics.Catch(func() (err error) {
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

// shutDown blocks until the factories' informers have returned, once r.stop is closed. The error
// holds the panics of Shutdown.
func (r *runFactories) shutDown(waitingFor func(error)) error {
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
func (f *Factories[K, F]) get(r *runFactories, key K) (F, error) {
	if factory, ok := r.factories[&f.origin]; ok {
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
		r.factories = map[*feedOrigin]Factory{}
		r.informers = map[cache.Store]*errorFanOut{}
		r.started = map[*feedOrigin]bool{}
	}
	r.factories[&f.origin] = factory
	return factory, nil
}
