package offboard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// intake is the Sink of the wrapped source.
type intake[K comparable] struct{ *offboarder[K] }

func (in intake[K]) Add(key K, version string) {
	if err := keys.Check(key); err != nil {
		in.report("ignored a key", err)
		return
	}
	in.change(key, func(t *tenant[K]) {
		if t.wanted && (version == "" || version == t.version) {
			return
		}
		t.wanted, t.version, t.left, t.handedOver = true, version, "", false
		if !slices.Contains(t.seen, version) {
			t.seen = append(t.seen, version)
		}
		t.interrupt()
	})
}

// Remove's channel waits for the drain too. HandedOver is no departure: the source
// cannot serve the key for now.
func (in intake[K]) Remove(key K, why lifecycle.Departure) (ended <-chan struct{}) {
	in.change(key, func(t *tenant[K]) {
		left := Deselected
		if why == lifecycle.Deleted || t.left == Deleted {
			left = Deleted
		}
		switch {
		case why == lifecycle.HandedOver || in.ctx.Err() != nil:
			if t.interrupt(); t.started {
				ended = in.out.Remove(key, lifecycle.HandedOver)
			}
			if t.wanted, t.started, t.handedOver = false, false, true; t.left == Deselected {
				t.left = ""
			}
			return
		case t.left != left:
			t.wanted, t.left, t.deselectedAt = false, left, time.Now()
			t.interrupt()
		}
		if t.started && t.ended == nil {
			stopped := make(chan struct{})
			release := sync.OnceFunc(func() { close(stopped) })
			keep := context.AfterFunc(in.ctx, release)
			t.ended, t.awaited = stopped, func() { keep(); release() }
		}
		if t.ended != nil {
			ended = t.ended
		}
	})
	if ended == nil {
		return signals.Closed()
	}
	return ended
}

// relay tells the source, under mu, once a run that it has removed has ended.
func (o *offboarder[K]) relay(t *tenant[K], ended <-chan struct{}) {
	if release := t.awaited; release != nil && ended != nil && o.ctx.Err() == nil {
		t.ended, t.awaited = nil, nil
		o.workers.Go(func() {
			defer release()
			select {
			case <-ended:
			case <-o.ctx.Done():
			}
		})
	}
}

func (in intake[K]) Unsure(which func(K) bool) {
	in.offering.Lock()
	defer in.offering.Unlock()
	in.mu.Lock()
	in.unsure = which
	in.mu.Unlock()
	inner.Unsure(in.offers, which)
}

// Elsewhere is fatal, because nothing would say which replica finishes a departure.
func (in intake[K]) Elsewhere(key K) <-chan struct{} {
	in.fail(fmt.Errorf("offboard: key %v: %w", key, errShardsInside))
	return signals.Closed()
}

var errShardsInside = errors.New("the source shares its keys between replicas; give the offboard source to shard.New, not the other way round")

func (in intake[K]) Synced() {
	in.offering.Lock()
	defer in.offering.Unlock()
	if !in.hasSynced() && in.ctx.Err() == nil {
		close(in.synced)
		in.offers.Synced()
	}
}

func (in intake[K]) Report(err error) {
	in.mu.Lock()
	in.stale = err != nil
	in.mu.Unlock()
	in.report("", err)
}

func (t *tenant[K]) interrupt() {
	if t.worker != nil && t.worker.interrupt != nil {
		t.worker.interrupt()
	}
}
