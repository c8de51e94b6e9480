package offboard

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// wishes is the Sink of the wrapped source.
type wishes[K comparable] struct{ *offboarder[K] }

func (w wishes[K]) Add(key K, version string) {
	if err := keys.Check(key); err != nil {
		w.report("ignored a key", err)
		return
	}
	w.change(key, func(t *tenant[K]) {
		if t.wanted && (version == "" || version == t.version) {
			return
		}
		t.wanted, t.version, t.left = true, version, ""
		if !slices.Contains(t.seen, version) {
			t.seen = append(t.seen, version)
		}
		t.interrupt()
	})
}

// Remove's channel does not wait for a drain.
func (w wishes[K]) Remove(key K, why lifecycle.Departure) <-chan struct{} {
	if why == lifecycle.HandedOver {
		return w.Elsewhere(key)
	}
	w.change(key, func(t *tenant[K]) {
		left := Deselected
		if why == lifecycle.Deleted || t.left == Deleted {
			left = Deleted
		}
		if t.left != left {
			t.wanted, t.left = false, left
			t.interrupt()
		}
	})
	return signals.Closed()
}

// Elsewhere is fatal, because nothing would say which replica finishes a departure.
func (w wishes[K]) Elsewhere(key K) <-chan struct{} {
	w.fail(fmt.Errorf("offboard: key %v: %w", key, errShardsInside))
	return signals.Closed()
}

var errShardsInside = errors.New("the source shares its keys between replicas; give the offboard source to shard.New, not the other way round")

func (w wishes[K]) Synced() {
	w.offering.Lock()
	defer w.offering.Unlock()
	if !w.hasSynced() && w.ctx.Err() == nil {
		close(w.synced)
		w.offers.Synced()
	}
}

func (w wishes[K]) Report(err error) {
	w.mu.Lock()
	w.stale = err != nil
	w.mu.Unlock()
	w.report("", err)
}

func (t *tenant[K]) interrupt() {
	if t.worker != nil && t.worker.interrupt != nil {
		t.worker.interrupt()
	}
}
