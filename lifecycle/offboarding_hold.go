package lifecycle

import (
	"fmt"
	"strings"

	"github.com/tenure/tenure/internal/claims"
)

// fewestForAnAccident is the number of unexplained departures below which none is held,
// whatever their share.
const fewestForAnAccident = 5

// A holdReason says why a departure looks like an accident.
type holdReason uint8

const (
	notHeld holdReason = iota
	heldRestored
	heldOtherCluster
	heldLost
	heldUnexplained
	holdReasons
)

func (r holdReason) String() string {
	switch r {
	case heldRestored:
		return "the records have been restored from a backup, and the tenants may follow"
	case heldOtherCluster:
		return "the records are of another cluster, as after a restore"
	case heldLost:
		return "the records vanished as their keys were deselected, as when the cluster is lost, or the tenants vanished in a restore of etcd"
	}
	return "most of the recorded tenants were not selected at boot, as after a mistake in the selector"
}

// An outlook is what the records that were found at boot suggest.
type outlook uint8

const (
	mayBeAccident outlook = iota // that depends on sources that have yet to answer
	accident
	noAccident
)

// holds counts what the rules for holding a departure need.
type holds struct {
	// These count the records that were found at boot, by the source's first answer. A
	// tenant that returns later stays among the unexplained, so that a restore that is half
	// done releases nobody.
	undecided, decided, unexplained int
	outlook                         outlook

	held    [holdReasons]int
	changed bool
}

func (t *tenant) isUndecided() bool { return t != nil && t.atBoot && !t.counted }

// count takes the source's first answer about a record that was found at boot.
func (h *holds) count(t *tenant, c claims.Claim) {
	proven := t.isProvenGone(c)
	if !t.isUndecided() || c.Desire == claims.Unknown && !proven {
		return
	}
	t.counted = true
	h.undecided--
	h.decided++
	if t.record.State == claims.Serving && !t.desired && !proven {
		h.unexplained++
	}
}

// nextOutlook only ever moves on, so the keys are looked at again twice at most.
func (h *holds) nextOutlook() outlook {
	isMajority := func(part, whole int) bool { return part >= fewestForAnAccident && 2*part > whole }
	switch {
	case !isMajority(h.unexplained+h.undecided, h.decided+h.undecided):
		return noAccident
	case isMajority(h.unexplained, h.decided):
		return accident
	}
	return h.outlook
}

// holdReason is asked about a tenant that no source desires, and that no proof explains.
func (h *holds) holdReason(t *tenant, c claims.Claim) holdReason {
	switch {
	case t.record.Confirmed || t.record.Volatile:
		return notHeld
	case !t.lostAt.IsZero() || t.record.Lost:
		return heldLost
	case !t.isStored():
		return notHeld
	case t.rolledBack:
		return heldLost
	case t.record.Restored:
		return heldRestored
	case c.Evidence == claims.OtherCluster:
		return heldOtherCluster
	case h.outlook == accident && !t.desired:
		return heldUnexplained
	}
	return notHeld
}

// move follows a change to one key's holdReason.
func (h *holds) move(from, to holdReason) {
	if from != to {
		h.held[from]--
		h.held[to]++
		h.changed = true
	}
}

// reviewHolds ends each change, so that it judges a source's whole answer, and does so
// before any step is admitted.
func (l *Lifecycle[K]) reviewHolds() {
	o := l.offboarding
	if o == nil || !o.listed {
		return
	}
	if next := o.nextOutlook(); next != o.outlook {
		o.outlook = next
		if o.unexplained > 0 {
			l.followAll()
		}
	}
	if o.changed {
		o.changed = false
		l.source.HoldsDepartures = o.heldCount() > 0
		wereHeld := l.heldErr != nil
		l.heldErr = o.heldError()
		if !wereHeld && l.heldErr != nil {
			l.logHeld()
		}
		l.showSourceErr()
	}
}

func (o *offboarding[K]) heldCount() (count int) {
	if o == nil {
		return 0
	}
	for _, n := range o.held[heldRestored:] {
		count += n
	}
	return count
}

// heldError sums up the departures that are held. It returns nil if there are none.
func (o *offboarding[K]) heldError() error {
	count := o.heldCount()
	if count == 0 {
		return nil
	}
	var reasons []string
	for reason := heldRestored; reason < holdReasons; reason++ {
		if o.held[reason] > 0 {
			reasons = append(reasons, reason.String())
		}
	}
	return fmt.Errorf("departures are held for %d of the keys, because %s; if they have really left, confirm that with: %s",
		count, strings.Join(reasons, ", and "), o.Store.ConfirmAllCommand())
}

func (o *offboarding[K]) heldKeyError(key K, reason holdReason) error {
	return fmt.Errorf("its departure is held, because %v; if it has really left, confirm that with: %s", reason, o.Store.ConfirmCommand(key))
}
