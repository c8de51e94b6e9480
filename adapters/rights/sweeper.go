package rights

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

const (
	sweepWorkers = 4
	// askEvery is the time between questions to the Lifecycle, which has no event for a
	// change of Desire. They cost no request.
	askEvery = time.Second
)

// A sweeper releases the namespaces that no hold will, as after a crash. It works in the root
// scope, which cancels it and waits for it. It never looks for live bindings to release, so a
// mistake in a selector costs no tenant its protection.
type sweeper struct {
	holder *Holder
	lc     *lifecycle.Lifecycle[string]
	queue  *kit.Queue[string, string]

	mu      sync.Mutex
	running map[string]bool   // the namespaces that have a hold in this process
	settled map[string]bool   // those whose removal has been seen to, until their key has stopped
	strays  map[string]*stray // all but those that a worker has taken out
}

func startSweeper(h *Holder, lc *lifecycle.Lifecycle[string]) *sweeper {
	s := &sweeper{holder: h, lc: lc, running: map[string]bool{}, settled: map[string]bool{}, strays: map[string]*stray{}}
	s.queue = kit.NewQueue(lc.Root(), "rights: release", sweepWorkers, s.reconcile)
	lc.Observe(s.observe)
	lc.Root().Go(func(ctx context.Context) error {
		opts := listwatch.Options{FieldSelector: named(h.opts.Binding), Small: true}
		listwatch.Run(ctx, h.resource(bindingKind, ""), opts, deletions{s})
		return nil
	})
	return s
}

func (s *sweeper) holdBegan(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running[namespace] = true
	delete(s.settled, namespace)
}

func (s *sweeper) holdEnded(namespace string, cause lifecycle.Cause) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, namespace)
	if cause == lifecycle.CauseRemoved {
		s.settled[namespace] = true
	}
}

func (s *sweeper) observe(e lifecycle.Event[string]) {
	if e.New.Cause != lifecycle.CauseRemoved {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if hasLeft(e) && !s.running[e.Key] && !s.settled[e.Key] {
		s.enqueue(e.Key).left = true
		s.settled[e.Key] = true
	}
	if e.Subscriber == "" && e.New.Phase == lifecycle.Stopped {
		delete(s.settled, e.Key)
	}
}

// hasLeft reports whether a removal is this replica's own. A departure that this replica carries
// out passes through Stopping. One that it leaves to another, which may yet drain the key, goes from
// Pending to Stopped. So does a key that was waiting to start, but its subscribers were Pending too.
func hasLeft(e lifecycle.Event[string]) bool {
	wasPending := e.Old.Phase == lifecycle.Pending
	if e.Subscriber != "" {
		return wasPending
	}
	return e.New.Phase == lifecycle.Stopping || !wasPending
}

// enqueue needs the lock. The caller gives the stray its reason before it unlocks.
func (s *sweeper) enqueue(namespace string) *stray {
	if s.strays[namespace] == nil {
		s.strays[namespace] = &stray{pair: pair{Holder: s.holder, namespace: namespace}}
	}
	s.queue.Add(namespace)
	return s.strays[namespace]
}

func (s *sweeper) reconcile(ctx context.Context, namespace string) error {
	st := s.takeIfDue(namespace)
	if st == nil {
		return nil
	}
	wait, err := st.sweep(ctx)
	if apierrors.IsConflict(err) { // Every replica sweeps, so that is no trouble.
		wait, err = shortestWait, nil
	}
	if wait > 0 {
		s.queue.AddAfter(namespace, wait)
	}
	if wait > 0 || err != nil {
		s.putBack(st)
	}
	return err
}

// takeIfDue takes a stray out if no replica should serve it. It forgets one that has lost its
// reasons, and has any other asked about again.
func (s *sweeper) takeIfDue(namespace string) *stray {
	desire := s.lc.Desire(namespace)
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.strays[namespace]
	if st == nil {
		return nil
	}
	if desire == lifecycle.Desired || desire == lifecycle.HeldElsewhere {
		st.left, st.unfinished = false, false // It is in the care of a hold.
	}
	switch {
	case !st.left && !st.deleted && !st.unfinished:
		delete(s.strays, namespace)
		return nil
	case desire != lifecycle.Undesired || s.running[namespace]:
		s.queue.AddAfter(namespace, askEvery)
		return nil
	}
	delete(s.strays, namespace)
	return st
}

// putBack adds the reasons that have come up while st was out.
func (s *sweeper) putBack(st *stray) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if newer := s.strays[st.namespace]; newer != nil {
		st.left = st.left || newer.left
		st.deleted = st.deleted || newer.deleted
	}
	s.strays[st.namespace] = st
}

// deletions is the listwatch.Sink of the cluster-wide watch. It keeps only the namespaces whose
// binding is held and is being deleted.
type deletions struct{ *sweeper }

// Keep returns "" for any other binding.
func (d deletions) Keep(obj runtime.Object) (namespace string) {
	binding, ok := obj.(object)
	if ok && binding.GetName() == d.holder.opts.Binding && isGoing(binding) && d.holder.holds(binding) {
		return binding.GetNamespace()
	}
	return ""
}

func (d deletions) Replace(namespaces []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, st := range d.strays {
		st.deleted = false
	}
	for _, namespace := range namespaces {
		if namespace != "" {
			d.enqueue(namespace).deleted = true
		}
	}
}

func (d deletions) Put(obj runtime.Object) {
	namespace := d.Keep(obj)
	if namespace == "" {
		d.Delete(obj)
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.enqueue(namespace).deleted = true
}

func (d deletions) Delete(obj runtime.Object) {
	binding, ok := obj.(object)
	if !ok || binding.GetName() != d.holder.opts.Binding {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.strays[binding.GetNamespace()] != nil {
		d.enqueue(binding.GetNamespace()).deleted = false
	}
}

func (d deletions) Watching() { d.Trouble(nil) }

// Trouble leaves out a refusal, because a program may have its rights in each namespace only. The
// watch is still retried, in case they are granted later.
func (d deletions) Trouble(err error) {
	if apierrors.IsForbidden(err) {
		err = nil
	}
	d.lc.Root().Report("rights: RoleBindings named "+d.holder.opts.Binding, err)
}
