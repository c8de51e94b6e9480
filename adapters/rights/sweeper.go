package rights

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

const (
	sweepWorkers = 4
	// pollEvery is how often to ask the Lifecycle about a key's Desire, or whether this replica leads.
	// It has no event for either, and asking costs no request.
	pollEvery = time.Second
)

// A sweeper releases a pair that has no hold, as after a crash, once its key is removed or its binding is
// deleted. It works in the root scope, which cancels it and waits for it. It never looks for live bindings to
// release, so a mistake in a selector costs no tenant its protection.
type sweeper struct {
	holder          *Holder
	lc              *lifecycle.Lifecycle[string]
	queue           *kit.Queue[string, string]
	deletedBindings *deletions

	mu      sync.Mutex
	running map[string]bool   // the namespaces that have a hold in this process
	handled map[string]bool   // those whose removal a hold or a stray has dealt with, until their key has stopped
	strays  map[string]*stray // by namespace, except while a worker has taken one out
}

// startSweeper returns a sweeper that observes lc, and has its queue and its cluster-wide watch in the
// root scope of lc.
func startSweeper(h *Holder, lc *lifecycle.Lifecycle[string]) *sweeper {
	s := &sweeper{
		holder:  h,
		lc:      lc,
		running: map[string]bool{},
		handled: map[string]bool{},
		strays:  map[string]*stray{},
	}
	s.queue = kit.NewQueue(lc.Root(), "rights: release", sweepWorkers, s.reconcile)
	s.deletedBindings = newDeletions(h, bindingKind, lc.Root(), s.bindingChanged)
	lc.Observe(s.observe)
	s.deletedBindings.watch()
	return s
}

// bindingChanged makes a stray of a namespace whose binding is being deleted, and looks again at one that
// is a stray already.
func (s *sweeper) bindingChanged(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deletedBindings.has(namespace) || s.strays[namespace] != nil {
		s.enqueue(namespace)
	}
}

// holdBegan tells the sweeper to leave a namespace to its hold.
func (s *sweeper) holdBegan(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running[namespace] = true
	delete(s.handled, namespace)
}

// holdEnded is called after a hold's own cleanup. If that was for a removal, the sweeper need not repeat it.
func (s *sweeper) holdEnded(namespace string, cause lifecycle.Cause) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, namespace)
	if cause == lifecycle.CauseRemoved {
		s.handled[namespace] = true
	}
}

// observe makes a stray of each key that is removed while it has no hold.
func (s *sweeper) observe(e lifecycle.Event[string]) {
	if e.New.Cause != lifecycle.CauseRemoved {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	isLookedAfter := s.running[e.Key] || s.handled[e.Key]
	if isOwnRemoval(e) && !isLookedAfter {
		s.enqueue(e.Key).keyRemoved = true
		s.handled[e.Key] = true
	}
	if e.Subscriber == "" && e.New.Phase == lifecycle.Stopped {
		delete(s.handled, e.Key)
	}
}

// isOwnRemoval reports whether it is for this replica to release a key that has been removed. A departure
// that this replica carries out passes through Stopping. One that it leaves to another replica, which may yet
// drain the key, goes from Pending to Stopped. So does a key that was waiting to start, and that is told
// apart by its subscribers, which were Pending too.
func isOwnRemoval(e lifecycle.Event[string]) bool {
	wasPending := e.Old.Phase == lifecycle.Pending
	if e.Subscriber != "" {
		return wasPending
	}
	return e.New.Phase == lifecycle.Stopping || !wasPending
}

// enqueue queues a namespace and returns its stray, which it creates if need be. The caller holds s.mu.
// A stray that has no reason by the time of its turn is forgotten.
func (s *sweeper) enqueue(namespace string) *stray {
	if s.strays[namespace] == nil {
		s.strays[namespace] = &stray{pair: pair{Holder: s.holder, namespace: namespace}}
	}
	s.queue.Add(namespace)
	return s.strays[namespace]
}

// reconcile sweeps one stray. It takes the stray out of the map for that, so that its requests need no lock.
func (s *sweeper) reconcile(ctx context.Context, namespace string) error {
	st := s.takeIfDue(namespace)
	if st == nil {
		return nil
	}
	wait, err := st.sweep(ctx, s.deletedBindings.needsRetry(namespace))
	if apierrors.IsConflict(err) {
		// Every replica sweeps, so a conflict is to be expected, and is not reported.
		wait = shortestWait
		err = nil
	}
	if wait > 0 {
		s.queue.AddAfter(namespace, wait)
	}
	if wait > 0 || err != nil {
		s.putBack(st)
	}
	return err
}

// takeIfDue takes a stray out of the map and returns it, if no replica should serve its namespace. Otherwise
// it returns nil, and either forgets a stray that has lost its reasons, or queues it again.
func (s *sweeper) takeIfDue(namespace string) *stray {
	desire := s.lc.Desire(namespace)
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.strays[namespace]
	if st == nil {
		return nil
	}
	st.bindingDeleted = s.deletedBindings.has(namespace)
	if desire == lifecycle.Desired || desire == lifecycle.HeldElsewhere {
		// A hold looks after the namespace, here or on another replica.
		st.keyRemoved = false
		st.releaseFailed = false
	}
	switch {
	case !st.hasReason():
		delete(s.strays, namespace)
		return nil
	case desire != lifecycle.Undesired || s.running[namespace]:
		s.queue.AddAfter(namespace, pollEvery)
		return nil
	}
	delete(s.strays, namespace)
	return st
}

// putBack returns st to the map, with any reasons that have come up while it was out.
func (s *sweeper) putBack(st *stray) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if newer := s.strays[st.namespace]; newer != nil {
		st.keyRemoved = st.keyRemoved || newer.keyRemoved
	}
	s.strays[st.namespace] = st
}
