package resolver

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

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

func (m member[K]) Unsure(which func(K) bool) {
	unsure := m.resolver.unsure
	m.update(func() {
		if unsure[m.index] = which; which == nil {
			delete(unsure, m.index)
		}
	}, func() { inner.Unsure(m.sink, inner.Either(slices.Collect(maps.Values(unsure))...)) })
}

func (m member[K]) Report(err error) {
	r := m.resolver
	r.order.Lock()
	defer r.order.Unlock()
	r.troubles.Put(problems.Hidden(strconv.Itoa(m.index)), err)
	m.sink.Report(r.troubles.Err())
}
