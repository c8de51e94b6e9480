package lifecycle

import (
	"fmt"
	"strings"

	"github.com/tenure/tenure/internal/claims"
)

// fewestForAnAccident is the number of unexplained departures below which none is held,
// whatever their share.
const fewestForAnAccident = 5

// A holdReason says why a departure looks like an accident, and so waits to be confirmed.
type holdReason uint8

const (
	notHeld holdReason = iota
	heldRestored
	heldOtherCluster
	heldLost
	heldUnexplained
	holdReasonCount
)

// String returns the reason as errors give it, after "because".
func (r holdReason) String() string {
	switch r {
	case heldRestored:
		return "the records have been restored from a backup, and the tenants may follow"
	case heldOtherCluster:
		return "the records are of another cluster, as after a restore"
	case heldLost:
		return "the records vanished as their keys were deselected, as when the cluster is lost, " +
			"or the tenants vanished in a restore of etcd"
	}
	return "most of the recorded tenants were not selected at boot, as after a mistake in the selector"
}

// A bootResult says whether so many of the tenants that were recorded at boot are no longer selected
// that it looks like an accident.
type bootResult uint8

const (
	mayBeAccident bootResult = iota // that depends on sources that have yet to answer
	accident
	noAccident
)

// holds counts what the rules for holding a departure need.
type holds struct {
	// These count the records that were found at boot, by the source's first answer. A
	// tenant that returns later stays among the unexplained, so that a restore that is half
	// done releases nobody.
	undecided   int // the source has not answered yet
	decided     int // it has
	unexplained int // those of the decided that are neither desired, leaving nor proven gone
	boot        bootResult

	heldKeys    [holdReasonCount]int // by reason; the count for notHeld means nothing
	heldChanged bool                 // since the last reviewHolds
}

// isUndecided reports whether t was found at boot, and the source has yet to answer. t may be nil.
func (t *tenant) isUndecided() bool { return t != nil && t.atBoot && !t.counted }

// countBootRecord counts the source's first answer about a record that was found at boot.
func (h *holds) countBootRecord(t *tenant, c claims.Claim) {
	isGone := t.isProvenGone(c)
	hasAnswer := c.Desire != claims.Unknown || isGone
	if !t.isUndecided() || !hasAnswer {
		return
	}
	t.counted = true
	h.undecided--
	h.decided++
	if t.record.State == claims.Serving && !t.everDesired && !isGone {
		h.unexplained++
	}
}

// nextBootResult judges the counts as they are now. The result never goes back to mayBeAccident, so
// it changes twice at most, which matters because a change may make a new plan for every key.
func (h *holds) nextBootResult() bootResult {
	isMajority := func(part, whole int) bool { return part >= fewestForAnAccident && 2*part > whole }
	switch {
	case !isMajority(h.unexplained+h.undecided, h.decided+h.undecided):
		return noAccident
	case isMajority(h.unexplained, h.decided):
		return accident
	}
	return h.boot
}

// holdReason returns why to hold the departure of a tenant that no source desires, and that no proof
// explains. It returns notHeld if the tenant may depart.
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
	case h.boot == accident && !t.everDesired:
		return heldUnexplained
	}
	return notHeld
}

// recount moves one key from the count of one holdReason to that of another.
func (h *holds) recount(from, to holdReason) {
	h.heldKeys[from]--
	h.heldKeys[to]++
	h.heldChanged = true
}

// reviewHolds judges the boot again, and brings Health and the log up to date with the departures
// that are held. It runs at the end of each change, so that it judges a source's whole answer, and
// does so before any step is admitted.
func (l *Lifecycle[K]) reviewHolds() {
	o := l.offboarding
	if o == nil || !o.listed {
		return
	}
	if next := o.nextBootResult(); next != o.boot {
		o.boot = next
		if o.unexplained > 0 {
			l.replanAll()
		}
	}
	if o.heldChanged {
		o.heldChanged = false
		l.source.HoldsDepartures = o.heldCount() > 0
		wereHeld := l.heldErr != nil
		l.heldErr = o.heldError()
		if !wereHeld && l.heldErr != nil {
			l.logHeld()
		}
		l.updateSourceErr()
	}
}

// heldCount returns how many departures are held. o may be nil.
func (o *offboarding[K]) heldCount() (count int) {
	if o == nil {
		return 0
	}
	for _, n := range o.heldKeys[notHeld+1:] {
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
	for reason := notHeld + 1; reason < holdReasonCount; reason++ {
		if o.heldKeys[reason] > 0 {
			reasons = append(reasons, reason.String())
		}
	}
	return fmt.Errorf(
		"departures are held for %d of the keys, because %s; if they have really left, confirm that with: %s",
		count, strings.Join(reasons, ", and "), o.Store.ConfirmAllCommand())
}

// heldKeyError says why one key's departure is held. It returns nil for notHeld.
func (o *offboarding[K]) heldKeyError(key K, reason holdReason) error {
	if reason == notHeld {
		return nil
	}
	return fmt.Errorf("its departure is held, because %v; if it has really left, confirm that with: %s",
		reason, o.Store.ConfirmCommand(key))
}
