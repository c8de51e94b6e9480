package inner

import (
	"slices"

	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// Withdrawn stops a key under either removal strategy, although it may still exist.
const Withdrawn lifecycle.Departure = 0

// Remove is sink.Remove. A plain Sink does not know Withdrawn, and gets the only
// other Departure that always stops the key.
func Remove[K comparable](sink lifecycle.Sink[K], key K, why lifecycle.Departure) <-chan struct{} {
	if _, partial := sink.(lifecycle.PartialSink[K]); !partial && why == Withdrawn {
		why = lifecycle.Deleted
	}
	return sink.Remove(key, why)
}

// Elsewhere is sink.Elsewhere. A plain Sink is told only of a key that it has.
func Elsewhere[K comparable](sink lifecycle.Sink[K], key K, added bool) <-chan struct{} {
	if partial, ok := sink.(lifecycle.PartialSink[K]); ok {
		return partial.Elsewhere(key)
	}
	if added {
		return sink.Remove(key, lifecycle.HandedOver)
	}
	return signals.Closed()
}

// Staging returns sink as a StagingSink, if its calls reach a Lifecycle.
func Staging[K comparable](sink lifecycle.Sink[K]) (lifecycle.StagingSink[K], bool) {
	staging, ok := sink.(lifecycle.StagingSink[K])
	if relay, relays := sink.(interface{ Next() lifecycle.Sink[K] }); ok && relays {
		_, ok = Staging(relay.Next())
	}
	return staging, ok
}

// A Splitter is a Sink that passes on only the keys of this replica.
type Splitter[K comparable] interface {
	// Divert makes it pass them to another Sink, and returns the one that it had.
	// It must be the first call.
	Divert(to lifecycle.Sink[K]) lifecycle.Sink[K]
}

// Unsure is sink.Unsure, which a plain Sink cannot be told.
func Unsure[K comparable](sink lifecycle.Sink[K], which func(K) bool) {
	if partial, ok := sink.(lifecycle.PartialSink[K]); ok {
		partial.Unsure(which)
	}
}

// Either returns a function for Unsure that accepts what any of all does, or nil.
func Either[K comparable](all ...func(K) bool) func(K) bool {
	if all = slices.DeleteFunc(slices.Clone(all), func(f func(K) bool) bool { return f == nil }); len(all) == 0 {
		return nil
	}
	return func(key K) bool { return slices.ContainsFunc(all, func(f func(K) bool) bool { return f(key) }) }
}
