package resolver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// nestPatience is how long an inner source that does not answer may delay the first sync.
const nestPatience = 5 * time.Second

const forEver = 100 * 365 * 24 * time.Hour

// Nested is a key of [Nest], such as a namespace in a cluster.
type Nested[O, I comparable] struct {
	Outer O
	Inner I
}

// String returns "outer/inner".
func (n Nested[O, I]) String() string { return fmt.Sprintf("%v/%v", n.Outer, n.Inner) }

// Nest returns a source that runs another for each key of outer, such as the labelled
// namespaces of each cluster. open is retried as a subscriber's Start is, and what it
// gives to its scope outlives that key's nested keys.
//
// A nested key is unknown, not absent, until its inner source has synced. That delays
// the other keys not at all, and the first sync by at most five seconds. When an outer
// key gets a new version, its nested keys stop with lifecycle.CauseHandedOver, and start
// again once all of them have stopped. open and its cleanups have the default deadlines
// of lifecycle.Options.
func Nest[O, I comparable](outer lifecycle.Source[O], open func(scope *lifecycle.Scope[O]) (lifecycle.Source[I], error)) lifecycle.Source[Nested[O, I]] {
	return sourceFunc[Nested[O, I]](func(ctx context.Context, sink lifecycle.Sink[Nested[O, I]]) error {
		if outer == nil || open == nil {
			return errors.New("a nil source or function was given to Nest")
		}
		n := &nest[O, I]{
			sink: sink, open: open, shutdown: ctx.Done(), remembered: map[O]map[I]string{},
			wanted: map[O]bool{}, leaving: map[O]context.CancelFunc{}, synced: map[O]func(I) bool{},
		}
		for key, version := range inner.Remembered[Nested[O, I]](ctx) {
			if n.remembered[key.Outer] == nil {
				n.remembered[key.Outer] = map[I]string{}
			}
			n.remembered[key.Outer][key.Inner] = version
		}
		outers := lifecycle.New[O](lifecycle.Options{ShutdownTimeout: forEver}) // the user's Lifecycle has the real one
		if err := outers.Register("source", n); err != nil {
			return err
		}
		outers.Observe(func(e lifecycle.Event[O]) {
			if e.Subscriber != "" {
				n.report(fmt.Sprint(e.Key), e.New.Err)
			} else if e.New.Phase == lifecycle.Stopped {
				n.report(fmt.Sprint(e.Key), nil)
			}
		})
		var syncing sync.WaitGroup
		defer syncing.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		synced := sync.OnceFunc(func() {
			syncing.Go(func() {
				patient, cancel := context.WithTimeout(ctx, nestPatience)
				defer cancel()
				if err := outers.WaitReady(patient); err == nil || errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
					sink.Synced()
				}
			})
		})
		return outers.Run(ctx, lifecycle.SourceFunc[O](func(ctx context.Context, sink lifecycle.Sink[O]) error {
			return inner.Run(ctx, outer, outerSink[O, I]{sink.(lifecycle.PartialSink[O]), n, synced})
		}))
	})
}

// A nest is the subscriber of the outer keys.
type nest[O, I comparable] struct {
	sink       lifecycle.Sink[Nested[O, I]]
	open       func(*lifecycle.Scope[O]) (lifecycle.Source[I], error)
	shutdown   <-chan struct{}
	remembered map[O]map[I]string // the innerSink of each outer key keeps that key's up to date

	mu       sync.Mutex // also keeps the calls of Unsure and Report in order
	wanted   map[O]bool
	leaving  map[O]context.CancelFunc // ends the wait for a removed key's nested ones
	synced   map[O]func(I) bool       // with what the inner source is unsure of, or nil
	unsure   sync.Map                 // from O to func(I) bool; read under the Lifecycle's lock
	doubts   int                      // its length
	outer    func(O) bool             // what the outer source is unsure of
	troubles problems.Set
}

func (n *nest[O, I]) Start(ctx context.Context, scope *lifecycle.Scope[O]) error {
	source, err := n.open(scope)
	if err != nil {
		return err
	} else if source == nil {
		return lifecycle.Permanent(errors.New("the function given to Nest returned no source"))
	}
	waiting, synced := context.WithTimeout(ctx, nestPatience)
	defer synced()
	sink := &innerSink[O, I]{nest: n, scope: scope, onSync: synced, keys: map[I]<-chan struct{}{}}
	scope.Defer(sink.leave)
	remembered := maps.Clone(n.remembered[scope.Key()])
	scope.Go(func(ctx context.Context) error { return inner.Run(inner.Remember(ctx, remembered), source, sink) })
	defer scope.PauseStart()()
	<-waiting.Done()
	return nil
}

func (n *nest[O, I]) report(topic string, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.troubles.Put(topic, err) {
		n.sink.Report(n.troubles.Err())
	}
}

// review calls change, and then says which keys are unknown.
func (n *nest[O, I]) review(key O, change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	doubt, synced := n.synced[key]
	if !synced {
		doubt = func(I) bool { return true }
	}
	if doubt != nil && n.wanted[key] {
		if _, had := n.unsure.Swap(key, doubt); !had {
			n.doubts++
		}
	} else if _, had := n.unsure.LoadAndDelete(key); had {
		n.doubts--
	}
	if outer := n.outer; n.doubts == 0 && outer == nil {
		inner.Unsure(n.sink, nil)
	} else {
		inner.Unsure(n.sink, func(key Nested[O, I]) bool {
			doubt, found := n.unsure.Load(key.Outer)
			return found && doubt.(func(I) bool)(key.Inner) || outer != nil && outer(key.Outer)
		})
	}
}
