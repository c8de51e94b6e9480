package lifecycle

import (
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
)

// Health describes a Lifecycle as a whole.
type Health struct {
	// Running is true from Run until shutdown begins.
	Running bool
	// ShutDown is true once shutdown has begun.
	ShutDown bool
	// Standby says that another replica may be the leader, and that this one is not.
	Standby bool
	// Synced says that the source has named its initial keys.
	Synced bool
	// Ready says that the source has synced, and each initial key has succeeded or failed once.
	// It stays true: one bad key must not take a process out of service.
	Ready bool
	// SourceErr joins all the problems that are not one key's own: those of each of Sources,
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

// Health reports on the Lifecycle as a whole. Use its Ready for a readiness probe.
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
		Incomplete: held > 0 || l.isSourceIncomplete(),
		Held:       held,
		HeldErr:    l.heldErr,
		Holdups:    len(l.holdups.byKey),
	}
}

// A SourceStatus describes one source, or one outer key of a resolver.Nest.
type SourceStatus struct {
	// Name is what the log and the errors call the source.
	Name string
	// Outer says that it stands for an outer key, such as a cluster.
	Outer bool
	// Synced says that it has named its initial keys.
	Synced bool
	// Err is what is wrong with it now, if anything.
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
