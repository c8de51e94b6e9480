package shard

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"github.com/tenure/tenure/internal/signals"
)

// A replica decides, once each RetryPeriod, which shards to campaign for. The
// shards' Leases alone decide who runs them, so replicas may disagree for a while.
type replica[K comparable] struct {
	*Source[K]
	roster *roster
	office *office // nil without a Leader
	terms  map[int]*term[K]
	poke   chan struct{} // a term has won

	// admittedUntil is when others may begin to take this replica for dead. It
	// is set only once no member with another shard count is left.
	admittedUntil time.Time
	waitingSince  time.Time // for such a member to leave
	seen          map[string]sighting
	blind         bool // the last round got no list
	partial       bool // the inner source had not synced at the last round
	synced        bool
}

func newReplica[K comparable](s *Source[K], leader Leader) *replica[K] {
	r := &replica[K]{Source: s, roster: &roster{opts: s.opts, leases: s.leases}, terms: map[int]*term[K]{}, poke: make(chan struct{}, 1)}
	if leader != nil {
		r.office = &office{leader: leader, group: s.opts.Name, done: signals.Closed()}
	}
	return r
}

// run blocks until ctx has ended and every term has too.
func (r *replica[K]) run(ctx context.Context) error {
	// Renewals outlive ctx. What client-go would log reaches the sink instead.
	lasting := logr.NewContext(context.WithoutCancel(ctx), logr.Discard())
	ticker := time.NewTicker(r.opts.RetryPeriod)
	defer ticker.Stop()
	var refusal error
	for refusal == nil && ctx.Err() == nil {
		refusal = r.round(ctx, lasting)
		for ticked := false; !ticked && refusal == nil && ctx.Err() == nil; {
			r.noteSynced()
			select {
			case <-ticker.C:
				ticked = true
			case <-r.poke:
			case <-ctx.Done():
			}
		}
	}
	r.retire(lasting, ticker)
	<-r.office.resign()
	return refusal
}

func (r *replica[K]) round(ctx, lasting context.Context) (refusal error) {
	began := time.Now()
	request, cancel := context.WithTimeout(logr.NewContext(ctx, logr.Discard()), r.opts.requestTimeout())
	defer cancel()
	// Renew first. Of two newcomers, at least one then sees the other.
	// One whose rounds fail runs nothing, so it must not be given a share. Its
	// renewals may land all the same.
	r.partial = !signals.IsClosed(r.gate.innerSynced)
	err := r.roster.renew(request, r.partial || r.blind && !began.Before(r.admittedUntil))
	if err == nil {
		r.seen, err = r.roster.look(request)
	}
	r.blind = err != nil
	if ctx.Err() != nil {
		return nil
	}
	admitted := time.Now().Before(r.admittedUntil)
	if err == nil && !admitted {
		refusal, err = r.vet()
	}
	r.gate.report("shard membership", err)
	switch {
	case err == nil:
		r.admittedUntil, r.waitingSince = began.Add(r.opts.trustFor()), time.Time{}
		r.campaign(lasting, r.share())
	case !admitted:
		r.campaign(lasting, nil)
	}
	return refusal
}

// vet looks for members that split keys in another way. Until such a member is
// seen to renew, it may be a dead one's Lease, and that is only an obstacle.
func (r *replica[K]) vet() (refusal, obstacle error) {
	for _, s := range r.seen {
		disagreement := r.roster.disagreement(s)
		// A shard can be held for longer than its holder's member Lease lasts.
		inUse := s.isLiveMember() || s.isHeld() && s.renewed
		if !inUse || disagreement == nil {
			continue
		}
		obstacle = fmt.Errorf("waiting for it to leave: %w", disagreement)
		if r.waitingSince.IsZero() {
			r.waitingSince = time.Now()
		}
		// One that is younger is expected to refuse first.
		older := s.CreationTimestamp.Before(&r.roster.own.CreationTimestamp)
		if s.isLiveMember() && s.renewed && !s.isLeaving() && (older || time.Since(r.waitingSince) > r.opts.RenewDeadline/2) {
			refusal = fmt.Errorf("shard: refusing to run: %w; stop all replicas to change that", disagreement)
		}
	}
	return refusal, obstacle
}

// share returns the shards that this replica should hold.
func (r *replica[K]) share() map[int]bool {
	members := []string{r.opts.Replica}
	for _, s := range r.seen {
		if s.isLiveMember() && !s.isLeaving() && r.roster.disagreement(s) == nil && !slices.Contains(members, holderOf(s.Lease)) {
			members = append(members, holderOf(s.Lease))
		}
	}
	switch {
	case r.partial && len(members) > 1: // the others know all of the keys
		return nil
	case r.opts.Shards == 1: // all campaign, and a newcomer unseats nobody
		return map[int]bool{0: true}
	}
	mine := map[int]bool{}
	for shard, member := range assign(r.opts.Shards, members) {
		if member == r.opts.Replica {
			mine[shard] = true
		}
	}
	return mine
}

func (r *replica[K]) campaign(ctx context.Context, share map[int]bool) {
	maps.DeleteFunc(r.terms, func(_ int, t *term[K]) bool { return signals.IsClosed(t.done) })
	for shard := range r.opts.Shards {
		switch t := r.terms[shard]; {
		case t != nil && share[shard]:
			t.setAim(keep)
		case t != nil:
			t.setAim(handOver)
		case share[shard]:
			r.terms[shard] = r.beginTerm(ctx, shard)
		}
	}
}

func (r *replica[K]) noteSynced() {
	if r.synced || r.partial || !time.Now().Before(r.admittedUntil) {
		return
	}
	held := r.gate.heldShards()
	for shard := range r.terms {
		s, exists := r.seen[r.opts.shardLease(shard)]
		takenByAnother := exists && holderOf(s.Lease) != "" && holderOf(s.Lease) != r.opts.Replica
		if !takenByAnother && !slices.Contains(held, shard) {
			return
		}
	}
	r.synced = true
	r.gate.node.Synced()
}

// retire stays a member until the last key has stopped, so that no replica with
// another shard count starts meanwhile. It is marked as leaving, so that each
// shard is taken over as soon as it is free.
func (r *replica[K]) retire(ctx context.Context, ticker *time.Ticker) {
	briefly := func(request func(context.Context)) {
		ctx, cancel := context.WithTimeout(ctx, r.opts.RetryPeriod)
		defer cancel()
		request(ctx)
	}
	renew := func(ctx context.Context) { _ = r.roster.renew(ctx, true) } // nobody is left to tell
	for _, t := range r.terms {
		t.setAim(exit)
	}
	if len(r.terms) > 0 {
		briefly(renew)
	}
	for _, t := range r.terms {
		for !signals.IsClosed(t.done) {
			select {
			case <-t.done:
			case <-ticker.C:
				briefly(renew)
			}
		}
	}
	briefly(r.roster.leave)
}
