package lifecycle

import (
	"cmp"
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/due"
)

// verifyEvery is the time between questions to a server whose watch lags.
const verifyEvery = 10 * time.Second

// settleProof checks evidence that a lagging watch could explain, before anything follows from it. It
// asks the server, and then writes the outcome to the record. While that is pending, it returns the
// key's plan and true.
func (p planner[K]) settleProof() (next plan, isPending bool) {
	t := p.tenant
	c := p.claim
	seemsBack := t.gone && c.Evidence == claims.Present
	if !seemsBack && !p.seemsDeleted() && !p.mayBeOfNewerCluster() {
		return plan{}, false
	}

	next = p.waitForServer()
	switch {
	case c.Verify != nil && t.verdict == unverified:
		next.task = p.verifyTask()
	case seemsBack:
		t.gone = t.verdict == dead
		return plan{}, false
	case t.verdict == alive:
		// The watch lags behind the record, so the server is asked again until they agree.
		next.wakeAt = t.verdictAt.Add(verifyEvery)
		if due.HasCome(next.wakeAt, p.now) {
			next.task = p.verifyTask()
		}
	case t.verdict == unverified && t.isUnknownToSource():
		// A source that cannot be asked may be behind the record, or ahead of it. It gets time to
		// catch up, after which its word stands, though not as proof.
		next.wakeAt = p.catchUpDeadline()
		return next, !due.HasCome(next.wakeAt, p.now)
	default:
		// The write is the last part of the proof. It fails if the record has been restored.
		reason := departureOfGone(c, t.record.Identity)
		next.task = p.saveTask(p.departedContents(reason))
	}
	return next, true
}

// seemsDeleted reports whether a watch lacks the tenant, and its record would make that a proof.
func (p planner[K]) seemsDeleted() bool {
	t := p.tenant
	c := p.claim
	if t.gone || !t.absenceIsProof() {
		return false
	}
	// A dispute can wait for the watches to agree while one of them keeps the tenant served.
	isDisputed := c.Disputed && c.Identity.ID != t.record.Identity.ID && t.verdict != alive
	return c.Evidence == claims.Absent || isDisputed
}

// mayBeOfNewerCluster reports whether another replica may have recorded the tenant in a restored
// cluster that this replica's watch has yet to notice.
func (p planner[K]) mayBeOfNewerCluster() bool {
	t := p.tenant
	isOfOtherCluster := p.claim.Evidence == claims.OtherCluster
	return isOfOtherCluster && t.isUnknownToSource() && !t.gone && t.verdict != dead
}

// waitForServer returns the plan for while a request settles what became of the tenant. A run goes on,
// so that its cleanups learn the outcome, and no new one starts. If the request fails, the run follows
// its claim, and its cleanups run without the proof.
func (p planner[K]) waitForServer() plan {
	if p.keepsRunning() && !p.entry.steps.isInTrouble() {
		next := p.noChange()
		next.draining = p.entry.draining.Load()
		return next
	}
	next := p.blockStart()
	if p.entry.isRunning() && p.claim.Desire == claims.Desired {
		next.identity = cmp.Or(p.claim.Identity, p.entry.identity)
	}
	return next
}
