package tenanttest

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A fault is the effect of one call of Forbid or Slow.
type fault struct {
	namespace string
	forbids   bool
	delay     time.Duration
	undone    chan struct{}
}

// faults are those in force, with the watches that a later one may have to end.
type faults struct {
	mu          sync.Mutex
	byNamespace map[string][]*fault
	watches     map[*watchBody]string // the namespace of each
}

func newFaults() *faults {
	return &faults{byNamespace: map[string][]*fault{}, watches: map[*watchBody]string{}}
}

// add puts f in force. If it forbids, that ends the open watches in its namespace.
func (fs *faults) add(f *fault) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.undone = make(chan struct{})
	fs.byNamespace[f.namespace] = append(fs.byNamespace[f.namespace], f)
	for w, namespace := range fs.watches {
		if f.forbids && namespace == f.namespace {
			w.end()
		}
	}
}

func (fs *faults) remove(f *fault) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	close(f.undone)
	isF := func(other *fault) bool { return other == f }
	fs.byNamespace[f.namespace] = slices.DeleteFunc(fs.byNamespace[f.namespace], isF)
}

func (fs *faults) in(namespace string) []*fault {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.Clone(fs.byNamespace[namespace])
}

func forbids(all []*fault) bool {
	return slices.ContainsFunc(all, func(f *fault) bool { return f.forbids })
}

// hold blocks until each delay in namespace has passed or been undone, or ctx ends.
func (fs *faults) hold(ctx context.Context, namespace string) error {
	for _, f := range fs.in(namespace) {
		if f.delay == 0 {
			continue
		}
		select {
		case <-time.After(f.delay):
		case <-f.undone:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// track keeps an open watch, so that a later Forbid can end it. It ends the watch at once if its
// namespace was forbidden while it was being opened.
func (fs *faults) track(w *watchBody, namespace string) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.watches[w] = namespace
	if forbids(fs.byNamespace[namespace]) {
		w.end()
	}
}

func (fs *faults) forget(w *watchBody) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	delete(fs.watches, w)
}
