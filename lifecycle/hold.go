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
	heldUnexplained
	holdReasons
)

func (r holdReason) String() string {
	switch r {
	case heldRestored:
		return "the records have been restored from a backup, and the tenants may follow"
	case heldOtherCluster:
		return "the records are of another cluster, as after a restore"
	}
	return "most of the recorded tenants were not selected at boot, as after a mistake in the selector"
}

// holds counts what the rules for holding a departure need.
type holds struct {
	// decided counts the records that were found at boot, once the source has an answer
	// for them. A tenant that returns later stays among the unexplained, so that a restore
	// that is half done releases nobody.
	decided, unexplained int
	accident             bool

	held    [holdReasons]int
	changed bool
}

// count takes the source's first answer about a record that was found at boot.
func (h *holds) count(t *tenant, c claims.Claim) {
	proven := t.gone || c.Evidence == claims.Absent && t.absenceIsProof()
	if !t.atBoot || t.counted || c.Desire == claims.Unknown && !proven {
		return
	}
	t.counted = true
	h.decided++
	if t.record.State == claims.Serving && !t.desired && !proven {
		h.unexplained++
	}
}

// holdReason is asked about a tenant that no source desires, and that no proof explains.
func (h *holds) holdReason(t *tenant, c claims.Claim) holdReason {
	switch {
	case t.record.Confirmed || !t.isStored():
		return notHeld
	case t.record.Restored:
		return heldRestored
	case c.Evidence == claims.OtherCluster:
		return heldOtherCluster
	case h.accident && !t.desired:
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
	if o == nil {
		return
	}
	if accident := o.unexplained >= fewestForAnAccident && 2*o.unexplained > o.decided; accident != o.accident {
		o.accident = accident
		l.followAll()
	}
	if o.changed {
		o.changed = false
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
