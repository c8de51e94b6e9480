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
	begun   bool                          // Run has been called
	waiting []func(context.Context) error // the functions that were given to Go before that

	// The Lifecycle's lock guards these.
	stopping bool // the scope has been cancelled
	ended    bool // its goroutines and cleanups have all returned
}

// runValues is the parent of the root scope's context, which exists before Run is called. It has no
// values until then, and those of Run's context afterwards. It never ends.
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
// Give a problem that may heal to Report, which shows it in Health.RootErr.
func (l *Lifecycle[K]) Root() *Scope[K] { return l.root.scope }

func (l *Lifecycle[K]) initRoot() {
	s := &Scope[K]{lifecycle: l, entry: &entry[K]{}, index: rootIndex}
	l.root.values.Context = context.Background()
	s.initContext(&l.root.values)
	l.root.scope = s
}

func (s *Scope[K]) isRoot() bool { return s.index == rootIndex }

// spawn is Scope.spawn for the root. Before Run, it only keeps f for begin to start.
func (r *root[K]) spawn(f func(context.Context) error) {
	r.scope.mu.Lock()
	defer r.scope.mu.Unlock()
	if r.begun {
		r.scope.spawn(f)
	} else {
		r.waiting = append(r.waiting, f)
	}
}

// begin gives the root the values of base, and starts the functions that wait for Run.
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

// failRoot shuts the Lifecycle down after one of the root's goroutines has failed. Once the root has
// been cancelled, errors are to be expected, and only a panic counts.
func (l *Lifecycle[K]) failRoot(out outcome) {
	l.lock()
	defer l.advanceAndUnlock()
	if !l.root.stopping || out.panicked {
		l.runErr = problems.Join(l.runErr, problems.About("lifecycle: root", out.err))
		l.beginShutdown()
	}
}

// reportRoot is Scope.Report for the root.
func (l *Lifecycle[K]) reportRoot(topic string, err error) {
	l.lock()
	defer l.advanceAndUnlock()
	if l.root.stopping {
		return
	}
	reported := &l.root.scope.problems
	changed := reported.Put(topic, err)
	if !changed {
		return
	}
	// A recovery is logged only once the last problem has gone.
	if err != nil || reported.Len() == 0 {
		l.logRoot(problems.Shown(topic, err))
	}
}

// stopRoot cancels the root, and has a worker wait for its goroutines and run its cleanups.
func (l *Lifecycle[K]) stopRoot() {
	if l.root.stopping {
		return
	}
	l.root.stopping = true
	l.root.scope.beginStop(stop{cause: CauseShutdown})
	l.dispatchRootCleanup()
}

// dispatchRootCleanup waits for the root's goroutines, runs its next cleanup, and repeats until none
// is left. Each cleanup gets one try, as those of keys do at shutdown.
func (l *Lifecycle[K]) dispatchRootCleanup() {
	s := l.root.scope
	var next cleanup
	l.dispatch(func() error {
		s.waitForGoroutines()
		next = s.popCleanup()
		if next.run == nil {
			return nil
		}
		return s.runCleanup(s.labelGoroutine(l.base), next.run)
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
