// Package resolver says which keys are live, and has the sources that feed a
// lifecycle.Lifecycle: namespaces by label, a fixed list, and more.
//
// A [Resolver] is the union of its sources, and is a source itself:
//
//	live := resolver.New(resolver.Namespaces(client, "team=blue"), resolver.Static("default"))
//	err := lc.Run(ctx, live)
//
// A key of type string is a namespace, and must be a valid name for one. Give
// other keys, such as clusters, a type of their own.
package resolver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// A Resolver is the set of keys that at least one of its sources wants. It
// drops a key before the key's teardown begins, under either removal strategy,
// and is empty from the moment that shutdown does. It is safe for concurrent
// use.
type Resolver[K comparable] struct {
	sources []lifecycle.Source[K]

	// order keeps the sink's calls in the order of the changes. Readers never
	// take it.
	order    sync.Mutex
	troubles problems.Set

	mu       sync.RWMutex
	ctx      context.Context // Run's
	live     map[K][]claim   // oldest first
	unsynced map[int]bool
}

// A claim is one source's wish for a key.
type claim struct {
	source    int
	version   string
	elsewhere bool // it wants the key, but on another replica
}

func (c claim) isLocal() bool { return !c.elsewhere }

// New returns the union of sources. A key stops when the last of them drops it,
// and is replaced only when its version changes between two non-empty values.
func New[K comparable](sources ...lifecycle.Source[K]) *Resolver[K] {
	r := &Resolver[K]{sources: slices.Clone(sources), live: map[K][]claim{}, unsynced: map[int]bool{}}
	for i := range sources {
		r.unsynced[i] = true
	}
	return r
}

// Snapshot returns a copy of the live keys, in no order. Until Synced, it may
// lack some.
func (r *Resolver[K]) Snapshot() []K {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if !r.running() {
		return nil
	}
	live := make([]K, 0, len(r.live))
	for key, claims := range r.live {
		if slices.ContainsFunc(claims, claim.isLocal) {
			live = append(live, key)
		}
	}
	return live
}

// Has reports whether key is live.
func (r *Resolver[K]) Has(key K) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.running() && slices.ContainsFunc(r.live[key], claim.isLocal)
}

// Synced reports whether Snapshot is complete: every source has synced, and
// shutdown has not begun. Check it before acting on the absence of a key.
func (r *Resolver[K]) Synced() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.running() && len(r.unsynced) == 0
}

func (r *Resolver[K]) running() bool { return r.ctx != nil && r.ctx.Err() == nil }

// Run implements lifecycle.Source. It blocks until ctx ends or a source fails,
// and then waits for all of them. A Resolver runs once.
func (r *Resolver[K]) Run(ctx context.Context, sink lifecycle.Sink[K]) error {
	if slices.Contains(r.sources, nil) {
		return errors.New("resolver: a source is nil")
	}
	group, ctx := errgroup.WithContext(ctx)
	r.mu.Lock()
	again := r.ctx != nil
	if !again {
		r.ctx = ctx
	}
	r.mu.Unlock()
	if again {
		return errors.New("resolver: Run was called twice")
	}
	if len(r.sources) == 0 {
		sink.Synced()
	}
	for i, source := range r.sources {
		group.Go(func() error { return inner.Run(ctx, source, member[K]{r, i, sink}) })
	}
	<-ctx.Done()
	return group.Wait()
}

// A member is the Sink of one source.
type member[K comparable] struct {
	resolver *Resolver[K]
	index    int
	sink     lifecycle.Sink[K]
}

// update calls change under the readers' lock, then tell without it.
func (m member[K]) update(change, tell func()) {
	r := m.resolver
	r.order.Lock()
	defer r.order.Unlock()
	r.mu.Lock()
	change()
	r.mu.Unlock()
	tell()
}

func (m member[K]) Add(key K, version string) {
	m.claim(key, version, func() { m.sink.Add(key, version) })
}

func (m member[K]) claim(key K, version string, tell func()) {
	if err := keys.Check(key); err != nil {
		m.Report(fmt.Errorf("ignored a key: %w", err))
		return
	}
	m.update(func() {
		m.resolver.live[key] = append(m.othersClaims(key), claim{source: m.index, version: version})
	}, tell)
}

// Next lets inner.Staging find out whether Hold and Drain would have an effect.
func (m member[K]) Next() lifecycle.Sink[K] { return m.sink }

func (m member[K]) Hold(key K, version string, err error) <-chan struct{} {
	ended := signals.Closed()
	m.stage(key, version, func(sink lifecycle.StagingSink[K]) { ended = sink.Hold(key, version, err) })
	return ended
}

func (m member[K]) Drain(key K, version string, err error) {
	m.stage(key, version, func(sink lifecycle.StagingSink[K]) { sink.Drain(key, version, err) })
}

// stage is Add for a key that another source wants too.
func (m member[K]) stage(key K, version string, tell func(lifecycle.StagingSink[K])) {
	m.claim(key, version, func() {
		claims := m.resolver.live[key] // only those who hold order change it
		if sink, ok := m.sink.(lifecycle.StagingSink[K]); ok && !slices.ContainsFunc(claims[:len(claims)-1], claim.isLocal) {
			tell(sink)
		} else {
			m.sink.Add(key, version)
		}
	})
}

// othersClaims takes m's claim out of key's, in place.
func (m member[K]) othersClaims(key K) []claim {
	return slices.DeleteFunc(m.resolver.live[key], func(c claim) bool { return c.source == m.index })
}

func (m member[K]) Remove(key K, why lifecycle.Departure) <-chan struct{} { return m.drop(key, why) }

func (m member[K]) Elsewhere(key K) <-chan struct{} {
	return m.drop(key, lifecycle.HandedOver, claim{source: m.index, elsewhere: true})
}

func (m member[K]) drop(key K, why lifecycle.Departure, instead ...claim) (ended <-chan struct{}) {
	var others []claim
	var wasLocal bool
	m.update(func() {
		wasLocal = slices.ContainsFunc(m.resolver.live[key], claim.isLocal)
		if others = append(m.othersClaims(key), instead...); len(others) > 0 {
			m.resolver.live[key] = others
		} else {
			delete(m.resolver.live, key)
		}
	}, func() {
		if len(others) == 0 {
			ended = inner.Remove(m.sink, key, why)
			return
		}
		if !slices.ContainsFunc(others, claim.isLocal) {
			if why == lifecycle.Deleted && wasLocal { // the others' watches lag
				ended = m.sink.Remove(key, why)
				inner.Elsewhere(m.sink, key, false)
				return
			}
			ended = inner.Elsewhere(m.sink, key, wasLocal)
			return
		}
		// Watches lag each other, so m may have put a stale version in force.
		for _, c := range slices.Backward(others) {
			if c.version != "" {
				m.sink.Add(key, c.version)
				break
			}
		}
		ended = signals.Closed()
	})
	return ended
}

func (m member[K]) Synced() {
	unsynced, last := m.resolver.unsynced, false
	m.update(func() {
		last = unsynced[m.index] && len(unsynced) == 1
		delete(unsynced, m.index)
	}, func() {
		if last {
			m.sink.Synced()
		}
	})
}

func (m member[K]) Report(err error) {
	r := m.resolver
	r.order.Lock()
	defer r.order.Unlock()
	r.troubles.Put(problems.Hidden(strconv.Itoa(m.index)), err)
	m.sink.Report(r.troubles.Err())
}

// sourceFunc makes a function a lifecycle.Source.
type sourceFunc[K comparable] func(context.Context, lifecycle.Sink[K]) error

func (f sourceFunc[K]) Run(ctx context.Context, sink lifecycle.Sink[K]) error {
	if err := f(ctx, sink); err != nil {
		return fmt.Errorf("resolver: %w", err)
	}
	return nil
}
