package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/signals"
)

// Requests for records are paced apart from user code, so that a mass departure neither
// floods the server nor queues ahead of a new key in the client's rate limiter.
const (
	startRequestSlots = 8 // for keys that wait to start
	otherRequestSlots = 4
	requestSlotTime   = 5 * time.Second
)

// offboarding is what a Lifecycle holds once a source has given it departure steps:
//
//	record -> start ... -> grace period -> drain -> stop -> Departed -> erase the record
//
// The files with this one's prefix divide the work:
//
//   - tenant and rollback keep what is known about each record.
//   - plan, proof, drain and hold decide a key's next step.
//   - steps queues that step, retries it and shows it in status, and task performs it.
type offboarding[K comparable] struct {
	claims.Steps[K]
	listed     bool          // every record that existed at boot has been found
	noneAtBoot bool          // that list was empty
	tenants    map[K]*tenant // one for each record
	holds

	startRequests pacer[K] // for the requests that a key's start waits for
	otherRequests pacer[K]
	callbacks     pacer[K] // for Drain and Departed

	callsInFlight int
	callReturned  signals.Change
}

// beginOffboarding is called, under the lock, when the offboard source begins to run.
func (l *Lifecycle[K]) beginOffboarding(steps claims.Steps[K]) claims.Ledger[K] {
	l.offboarding = &offboarding[K]{
		Steps:         steps,
		tenants:       map[K]*tenant{},
		startRequests: pacer[K]{slots: startRequestSlots, slotTime: requestSlotTime},
		otherRequests: pacer[K]{slots: otherRequestSlots, slotTime: requestSlotTime},
		callbacks:     pacer[K]{slots: l.opts.MaxConcurrentStarts, slotTime: startSlotTime},
	}
	l.replanAll()
	return ledger[K]{l}
}

// tenantOf returns the tenant of key's record, or nil if it has none. o may be nil.
func (o *offboarding[K]) tenantOf(key K) *tenant {
	if o == nil {
		return nil
	}
	return o.tenants[key]
}

// setTenant replaces the tenant of key's record. t is nil if the key has no record.
func (l *Lifecycle[K]) setTenant(key K, t *tenant) {
	o := l.offboarding
	if o.tenants[key].isUndecided() {
		o.undecided--
	}
	if t.isUndecided() {
		o.undecided++
	}
	if t == nil {
		delete(o.tenants, key)
	} else {
		o.tenants[key] = t
	}
	l.source.UseChanged(key)
}

// takesSteps reports whether this replica may record, drain and depart the key of a claim. Nothing
// else decides that.
func (l *Lifecycle[K]) takesSteps(c claims.Claim) bool { return !c.Elsewhere && !l.isStandby() }

// replanAll makes a new plan for every key, after a change to offboarding that concerns them all.
func (l *Lifecycle[K]) replanAll() {
	if l.offboarding == nil || l.stage != running {
		return
	}
	for key := range l.source.AllKeys() {
		l.replan(key)
	}
}

// A ledger is the Lifecycle as the store of records sees it. It implements [claims.Ledger].
type ledger[K comparable] struct{ l *Lifecycle[K] }

// Found replaces key's record, which is nil if it has none, and makes a new plan for the key.
func (g ledger[K]) Found(key K, record *claims.Record, origin claims.Origin) {
	l := g.l
	l.lock()
	defer l.advanceAndUnlock()
	if l.stage != running {
		return
	}
	o := l.offboarding
	t := o.tenants[key].withRecord(record, origin, !o.listed)
	if t != nil && origin != claims.Watched {
		// What a cancelled step has read does not count, because the replica that takes the key
		// over may have changed the record since.
		e := l.entries[key]
		isOfLiveStep := e != nil && e.steps.isCalling()
		t.fresh = t.record.Volatile || isOfLiveStep
	}
	l.setTenant(key, t)
	l.replan(key)
}

// Listed lets the departure steps begin, now that every record of the boot has been found.
func (g ledger[K]) Listed() {
	l := g.l
	l.lock()
	defer l.advanceAndUnlock()
	l.offboarding.listed = true
	l.offboarding.noneAtBoot = len(l.offboarding.tenants) == 0
	l.replanAll()
}
