package lifecycle

import (
	"context"
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/signals"
)

// Requests for records are paced apart from user code, so that a mass departure neither
// floods the server nor queues ahead of a newcomer in the client's rate limiter.
const (
	startRequests   = 8 // at once, for keys that wait to start
	otherRequests   = 4
	requestSlotTime = 5 * time.Second
)

// offboarding is what a Lifecycle holds once a source has given it departure steps:
//
//	record -> start ... -> grace -> drain -> stop -> depart -> erase the record
//
// tenant.go keeps what is known of each record, departure.go, drain.go and hold.go plan
// the next step, and steps.go takes it.
type offboarding[K comparable] struct {
	claims.Steps[K]
	listed    bool
	foundNone bool // there was no record at boot
	tenants   map[K]*tenant
	holds

	startRequests, otherRequests, callbacks pacer[K]

	calls    int // steps in flight
	returned signals.Change
}

// beginOffboarding is called, under the lock, by the offboard source.
func (l *Lifecycle[K]) beginOffboarding(steps claims.Steps[K]) claims.Ledger[K] {
	l.offboarding = &offboarding[K]{
		Steps:         steps,
		tenants:       map[K]*tenant{},
		startRequests: pacer[K]{slots: startRequests, slotTime: requestSlotTime},
		otherRequests: pacer[K]{slots: otherRequests, slotTime: requestSlotTime},
		callbacks:     pacer[K]{slots: l.opts.MaxConcurrentStarts, slotTime: slotTime},
	}
	l.followAll()
	return ledger[K]{l}
}

// tenant returns nil if key has no record, or there is no offboarding.
func (o *offboarding[K]) tenant(key K) *tenant {
	if o == nil {
		return nil
	}
	return o.tenants[key]
}

// setTenant takes nil for a key that has no record.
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

// takesSteps is the one gate: it says whether this replica may record, drain and depart
// the key of a claim.
func (l *Lifecycle[K]) takesSteps(c claims.Claim) bool { return !c.Elsewhere && !l.isStandby() }

func (l *Lifecycle[K]) isStandby() bool { return l.opts.Standby && l.leaders == 0 }

// StandBy sets Options.Standby, for code that learns of an election after New. Call it
// before Run.
func (l *Lifecycle[K]) StandBy() {
	l.lock()
	defer l.advanceAndUnlock()
	l.opts.Standby = true
}

// Lead lets a Lifecycle whose options say Standby take departure steps until ctx ends or
// shutdown begins. Call it when this replica wins an election. It then cancels the steps
// in flight, and returns when they have, so that the next leader may begin. Keys that
// were draining stop with CauseHandedOver.
func (l *Lifecycle[K]) Lead(ctx context.Context) {
	l.lock()
	l.leaders++
	for _, e := range l.entries {
		e.inherited, e.unserved = true, nil // the last leader knew better
	}
	l.followAll()
	l.advanceAndUnlock()

	select {
	case <-ctx.Done():
	case <-l.closing:
	}

	l.lock()
	defer l.advanceAndUnlock()
	l.leaders--
	l.followAll()
	if o := l.offboarding; o != nil && l.opts.Standby {
		isQuiet := func() bool { return o.calls == 0 || l.leaders > 0 }
		_ = o.returned.Await(context.WithoutCancel(ctx), &l.mu, isQuiet) // its context cannot end
	}
}

func (l *Lifecycle[K]) followAll() {
	if l.offboarding != nil && l.stage == running {
		for key := range l.source.AllKeys() {
			l.follow(key)
		}
	}
}

// A ledger is the Lifecycle as the store of records sees it.
type ledger[K comparable] struct{ l *Lifecycle[K] }

func (g ledger[K]) Found(key K, record *claims.Record, origin claims.Origin) {
	l := g.l
	l.lock()
	defer l.advanceAndUnlock()
	if l.stage != running {
		return
	}
	o := l.offboarding
	t := o.tenants[key].updated(record, origin, !o.listed)
	// What a cancelled step has read may be overtaken by the key's next holder.
	if e := l.entries[key]; t != nil && origin != claims.Watched {
		t.fresh = t.record.Volatile || e != nil && e.steps.isCalling()
	}
	l.setTenant(key, t)
	l.follow(key)
}

func (g ledger[K]) Listed() {
	l := g.l
	l.lock()
	defer l.advanceAndUnlock()
	l.offboarding.listed = true
	l.offboarding.foundNone = len(l.offboarding.tenants) == 0
	l.followAll()
}
