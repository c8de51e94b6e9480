package lifecycle

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
)

// Health describes a Lifecycle as a whole.
type Health struct {
	// Running is true from Run until shutdown begins.
	Running bool
	// ShutDown is true from then on.
	ShutDown bool
	// Standby says that another replica may be the leader, and that this one is not.
	Standby bool
	// Synced says that the source has named its initial keys.
	Synced bool
	// Ready says that, besides, each of them has succeeded or failed once.
	// It stays true: one bad key must not take a process out of service.
	Ready bool
	// SourceErr joins all the trouble that is not one key's own: that of each of Sources,
	// HeldErr, RootErr and the holdups. The keys keep running.
	SourceErr error
	// RootErr is what the root scope reports.
	RootErr error
	// Elsewhere counts the desired keys that other replicas hold. Unless it is
	// zero, this replica sees only a part of them.
	Elsewhere int
	// Incomplete says that the source, though synced, cannot name all of its keys,
	// or that departures are held.
	Incomplete bool
	// Held counts the departures that wait to be confirmed.
	Held int
	// HeldErr says why they are held, and how to confirm them.
	HeldErr error
	// Holdups counts the keys that hold up work which spans all keys. See ReportHoldup.
	Holdups int
}

// A SourceStatus describes one source, or one outer key of a resolver.Nest.
type SourceStatus struct {
	Name string
	// Outer says that it stands for an outer key, such as a cluster.
	Outer bool
	// Synced says that it has named its initial keys.
	Synced bool
	// Err is its current trouble.
	Err error
	// OnlyInput says that all of Err is about single objects or keys, and that the source itself works.
	OnlyInput bool
}

// Sources reports on each source that the one given to Run is made of.
func (l *Lifecycle[K]) Sources() (all []SourceStatus) {
	l.lock()
	defer l.mu.Unlock()
	if l.source != nil {
		for status := range l.source.Root().Statuses {
			all = append(all, SourceStatus(status))
		}
	}
	return all
}

// progress counts what WaitReady and WaitSettled wait for, so that neither
// scans the keys.
type progress struct {
	synced      bool
	initialLeft int
	busyKeys    int
	ready       chan struct{}
	settled     chan struct{} // nil until someone waits
	closing     chan struct{} // closed when shutdown begins
}

// Health reports on the Lifecycle as a whole.
func (l *Lifecycle[K]) Health() Health {
	l.lock()
	defer l.mu.Unlock()
	held := l.offboarding.heldCount()
	rootErr := l.root.scope.problems.Err()
	return Health{
		Running:    l.stage == running,
		ShutDown:   l.stage == shuttingDown,
		Standby:    l.isStandby(),
		Synced:     l.synced,
		Ready:      signals.IsClosed(l.ready),
		SourceErr:  problems.Join(l.sourceErr, rootErr, l.holdups.all.Err()),
		RootErr:    rootErr,
		Elsewhere:  len(l.elsewhere),
		Incomplete: held > 0 || l.source != nil && !l.source.Root().IsComplete(),
		Held:       held,
		HeldErr:    l.heldErr,
		Holdups:    len(l.holdups.byKey),
	}
}

// WaitReady blocks until Health is Ready, ctx ends or shutdown begins.
func (l *Lifecycle[K]) WaitReady(ctx context.Context) error {
	return l.waitFor(ctx, "ready", l.ready)
}

// WaitSettled blocks until the source has synced and no start, stop or departure is
// queued or in flight, or until ctx ends or shutdown begins. A key that waits to retry
// a start counts as settled; one that waits to retry a cleanup or a departure does not.
func (l *Lifecycle[K]) WaitSettled(ctx context.Context) error {
	l.lock()
	if l.settled == nil {
		l.settled = make(chan struct{})
	}
	settled := l.settled
	l.advanceAndUnlock()
	return l.waitFor(ctx, "settled", settled)
}

func (l *Lifecycle[K]) waitFor(ctx context.Context, what string, reached <-chan struct{}) error {
	err := ErrSelfWait
	if !l.isWaitingFor(ctx) {
		select {
		case <-reached:
		case <-l.closing:
			err = ErrShutdown
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if signals.IsClosed(reached) {
		return nil
	}
	if sourceErr := l.Health().SourceErr; sourceErr != nil {
		return fmt.Errorf("lifecycle: not %s: %w; source: %w", what, err, sourceErr)
	}
	return fmt.Errorf("lifecycle: not %s: %w", what, err)
}

func (p *progress) signalProgress() {
	if p.synced && p.initialLeft == 0 && !signals.IsClosed(p.ready) {
		close(p.ready)
	}
	if p.synced && p.busyKeys == 0 && p.settled != nil {
		close(p.settled)
		p.settled = nil
	}
}

// track updates the counts for e.
func (l *Lifecycle[K]) track(e *entry[K]) {
	r := e.run
	busy := e.queued != nil || e.steps.isBusy() || r.has(func(u *unit[K]) bool { return u.live() && u.step != up })
	switch {
	case busy && !e.busy:
		l.busyKeys++
	case !busy && e.busy:
		l.busyKeys--
	}
	e.busy = busy

	if !e.initial {
		return
	}
	undecided := func(u *unit[K]) bool { return u.starting() && u.failures == 0 && !u.stuck }
	tried := r.cause == 0 && r.admitted && !r.has(undecided) || e.steps.blocksRun() && e.steps.isInTrouble()
	if tried || !e.desired || e.state.Stuck && r.cause != 0 {
		e.initial = false
		l.initialLeft--
	}
}
