package lifecycle

import (
	"context"
	"sync/atomic"

	"github.com/tenure/tenure/internal/problems"
)

// The root scope has these in place of a subscriber's index and name.
const (
	rootIndex = -1
	rootName  = "root"
)

// root is the state of the scope that belongs to no key.
type root[K comparable] struct {
	scope  *Scope[K]
	values runValues

	// The scope's lock guards these.
	begun   bool
	waiting []func(context.Context) error // were given to Go before Run

	// The Lifecycle's lock guards these.
	stopping, ended bool
}

// runValues has the values of Run's context, from when there is one. It never ends.
type runValues struct {
	context.Context
	base atomic.Pointer[context.Context]
}

func (c *runValues) Value(key any) any {
	if base := c.base.Load(); base != nil {
		return (*base).Value(key)
	}
	return nil
}

// Root returns the scope for work that belongs to no key. It begins with Run, before any
// key starts, and stops after the last one has, with CauseShutdown. Its Key is the zero
// value. A function that is given to its Go before Run waits for Run.
//
// The root is never restarted, so an error or a panic from Go shuts the Lifecycle down.
// Give trouble that may heal to Report, which shows it in Health.RootErr.
func (l *Lifecycle[K]) Root() *Scope[K] { return l.root.scope }

func (l *Lifecycle[K]) initRoot() {
	s := &Scope[K]{lifecycle: l, entry: &entry[K]{}, index: rootIndex}
	l.root.values.Context = context.Background()
	s.ctx.scope = s
	s.ctx.Context, s.cancel = context.WithCancelCause(&l.root.values)
	l.root.scope = s
}

func (s *Scope[K]) isRoot() bool { return s.index == rootIndex }

// holdBack keeps f for Run, and reports false if that has begun.
func (r *root[K]) holdBack(f func(context.Context) error) bool {
	r.scope.mu.Lock()
	defer r.scope.mu.Unlock()
	if !r.begun {
		r.waiting = append(r.waiting, f)
	}
	return !r.begun
}

func (r *root[K]) begin(base context.Context) {
	r.values.base.Store(&base)
	r.scope.mu.Lock()
	defer r.scope.mu.Unlock()
	r.begun = true
	for _, f := range r.waiting {
		r.scope.spawn(f)
	}
	r.waiting = nil
}

// failRoot takes the error of one of the root's goroutines.
func (l *Lifecycle[K]) failRoot(out outcome) {
	l.lock()
	defer l.advanceAndUnlock()
	if !l.root.stopping || out.panicked {
		l.runErr = problems.Join(l.runErr, problems.About("lifecycle: root", out.err))
		l.beginShutdown()
	}
}

func (l *Lifecycle[K]) reportRoot(topic string, err error) {
	l.lock()
	defer l.advanceAndUnlock()
	troubles := &l.root.scope.problems
	if l.root.stopping || !troubles.Put(topic, err) {
		return
	}
	if err != nil || troubles.Len() == 0 {
		l.logRoot(problems.Shown(topic, err))
	}
}

// stopRoot cancels the root, and has a worker wait for its goroutines and run its cleanups.
func (l *Lifecycle[K]) stopRoot() {
	if l.root.stopping {
		return
	}
	l.root.stopping = true
	l.root.scope.stop(stop{cause: CauseShutdown})
	l.dispatchRootCleanup()
}

// dispatchRootCleanup gives each cleanup one try, as a key's get at shutdown.
func (l *Lifecycle[K]) dispatchRootCleanup() {
	s := l.root.scope
	var next cleanup
	l.dispatch(func() error {
		s.waitForGoroutines()
		next = s.popCleanup()
		if next.run == nil {
			return nil
		}
		return s.runCleanup(s.label(l.base), next.run)
	}, func(out outcome) {
		l.lock()
		defer l.advanceAndUnlock()
		l.runErr = problems.Join(l.runErr, problems.About("lifecycle: root: cleanup given up", out.err))
		if next.run == nil {
			l.root.ended = true
		} else {
			l.dispatchRootCleanup()
		}
	})
}
