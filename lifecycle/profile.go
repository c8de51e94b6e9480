package lifecycle

import (
	"context"
	"runtime/pprof"
)

// The pprof labels on a scope's goroutines, and on those that they start. Use them to find one key's
// or one subscriber's work in a CPU or goroutine profile.
const (
	// ProfileLabelKey holds the key, formatted with %v.
	ProfileLabelKey = "tenure_key"
	// ProfileLabelSubscriber holds the subscriber's name.
	ProfileLabelSubscriber = "tenure_subscriber"
)

// profileLabels returns the labels for a subscriber's work on e. It prints the key, which may call
// user code, so the lock must not be held.
func (e *entry[K]) profileLabels(subscriber string) pprof.LabelSet {
	return pprof.Labels(ProfileLabelKey, e.name(), ProfileLabelSubscriber, subscriber)
}

func (s *Scope[K]) profileLabels() pprof.LabelSet { return s.entry.profileLabels(s.Name()) }

// labelGoroutine puts the scope's labels on the calling goroutine, and on the context that it returns.
func (s *Scope[K]) labelGoroutine(ctx context.Context) context.Context {
	return setGoroutineLabels(ctx, s.profileLabels())
}

// setGoroutineLabels puts labels on the calling goroutine. The context that it returns holds them
// too, because pprof.Do restores a goroutine's labels from its context.
func setGoroutineLabels(ctx context.Context, labels pprof.LabelSet) context.Context {
	ctx = pprof.WithLabels(ctx, labels)
	pprof.SetGoroutineLabels(ctx)
	return ctx
}
