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

// A replica decides, in one round each RetryPeriod, which shards to campaign for. The shards'
// Leases alone decide who runs them, so replicas may disagree for a while. Only the goroutine of
// run uses its state.
type replica[K comparable] struct {
	*Source[K]
	roster *roster
	leader *leaderRunner    // nil without a Leader
	terms  map[int]*term[K] // by shard
	won    chan struct{}    // a term sends on it when it has won its Lease

	// admittedUntil is when others may begin to take this replica for dead. It is first set once no
	// member with another shard count is left.
	admittedUntil time.Time
	waitingSince  time.Time           // when the wait for such a member to leave began
	seen          map[string]sighting // the group's Leases by name, as last listed
	roundFailed   bool                // the last round got no list
	partial       bool                // the inner source had not synced at the last round
	synced        bool                // the Source has been marked as synced
}

func newReplica[K comparable](s *Source[K], leader Leader) *replica[K] {
	r := &replica[K]{
		Source: s,
		roster: &roster{opts: s.opts, leases: s.leases},
		terms:  map[int]*term[K]{},
		won:    make(chan struct{}, 1),
	}
	if leader != nil {
		r.leader = &leaderRunner{leader: leader, group: s.opts.Name, done: signals.Closed()}
	}
	return r
}

// run makes rounds until ctx ends or the replica must refuse to run. It then blocks until every
// term has ended, and the Leader has returned.
func (r *replica[K]) run(ctx context.Context) error {
	// The Leases are renewed after ctx has ended, until the keys have stopped. client-go's log is
	// discarded, because the same errors show in the source's status.
	leaseCtx := logr.NewContext(context.WithoutCancel(ctx), logr.Discard())
	ticker := time.NewTicker(r.opts.RetryPeriod)
	defer ticker.Stop()
	var refusal error
	for ctx.Err() == nil {
		refusal = r.round(ctx, leaseCtx)
		if refusal != nil {
			break
		}
		r.awaitNextRound(ctx, ticker)
	}
	r.retire(leaseCtx, ticker)
	<-r.leader.stop()
	return refusal
}

// awaitNextRound blocks until ticker ticks or ctx ends. Before it waits, and each time that a shard
// is won, it checks whether the Source has synced.
func (r *replica[K]) awaitNextRound(ctx context.Context, ticker *time.Ticker) {
	for ctx.Err() == nil {
		r.noteSynced()
		select {
		case <-ticker.C:
			return
		case <-r.won:
		case <-ctx.Done():
		}
	}
}

// round renews the member Lease, lists the group's Leases, and campaigns for this replica's share.
// New terms run under leaseCtx. It returns an error only if the replica must refuse to run.
func (r *replica[K]) round(ctx, leaseCtx context.Context) (refusal error) {
	began := time.Now()
	request, cancel := context.WithTimeout(logr.NewContext(ctx, logr.Discard()), r.opts.requestTimeout())
	defer cancel()
	r.partial = !signals.IsClosed(r.gate.innerSynced)
	// A replica whose rounds keep failing runs nothing. Its renewals may land all the same, so they
	// must say that it takes no share.
	isCutOff := r.roundFailed && !r.isAdmittedAt(began)
	// The renewal comes before the list, so that of two newcomers at least one sees the other.
	err := r.roster.renew(request, r.partial || isCutOff)
	if err == nil {
		r.seen, err = r.roster.list(request)
	}
	r.roundFailed = err != nil
	if ctx.Err() != nil {
		return nil
	}
	admitted := r.isAdmittedAt(time.Now())
	if err == nil && !admitted {
		refusal, err = r.checkMembers()
	}
	r.gate.report("shard membership", err)
	switch {
	case err == nil:
		r.admittedUntil = began.Add(r.opts.trustFor())
		r.waitingSince = time.Time{}
		r.campaign(leaseCtx, r.share())
	case !admitted:
		r.campaign(leaseCtx, nil)
	}
	return refusal
}

// isAdmittedAt reports whether the others must still count this replica as a member at t.
func (r *replica[K]) isAdmittedAt(t time.Time) bool { return t.Before(r.admittedUntil) }

// checkMembers looks for replicas that split the keys in another way. Any such replica is an
// obstacle, which this one waits out. It is also cause for a refusal to run once it is seen to
// renew its member Lease, and so is not dead, unless it is leaving.
func (r *replica[K]) checkMembers() (refusal, obstacle error) {
	for _, s := range r.seen {
		disagreement := r.roster.disagreement(s)
		// A shard can be held for longer than its holder's member Lease lasts.
		isBeingRenewed := s.isHeld() && s.renewed
		inUse := s.isLiveMember() || isBeingRenewed
		if !inUse || disagreement == nil {
			continue
		}
		obstacle = fmt.Errorf("waiting for it to leave: %w", disagreement)
		if r.waitingSince.IsZero() {
			r.waitingSince = time.Now()
		}
		// A member that is no older than this one is given some time to refuse first.
		isOlder := s.CreationTimestamp.Before(&r.roster.own.CreationTimestamp)
		mustGiveWay := isOlder || time.Since(r.waitingSince) > r.opts.RenewDeadline/2
		if s.takesShare() && s.renewed && mustGiveWay {
			refusal = fmt.Errorf("shard: refusing to run: %w; stop all replicas to change that", disagreement)
		}
	}
	return refusal, obstacle
}

// share returns the shards that this replica should hold.
func (r *replica[K]) share() map[int]bool {
	members := r.members()
	if r.partial && len(members) > 1 {
		// This replica knows only some of the keys, and the others know them all.
		return nil
	}
	if r.opts.Shards == 1 {
		// This is plain leader election: all campaign, and a newcomer unseats nobody.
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

// members returns the identities of the replicas that share the shards, this one included.
func (r *replica[K]) members() []string {
	members := []string{r.opts.Replica}
	for _, s := range r.seen {
		if !s.takesShare() || r.roster.disagreement(s) != nil {
			continue
		}
		if holder := holderOf(s.Lease); !slices.Contains(members, holder) {
			members = append(members, holder)
		}
	}
	return members
}

// campaign begins a term for each shard of share that has none, and tells the terms of the other
// shards to hand over. It does not wait.
func (r *replica[K]) campaign(ctx context.Context, share map[int]bool) {
	maps.DeleteFunc(r.terms, func(_ int, t *term[K]) bool { return signals.IsClosed(t.done) })
	for shard := range r.opts.Shards {
		t := r.terms[shard]
		switch {
		case t != nil && share[shard]:
			t.setGoal(keep)
		case t != nil:
			t.setGoal(handOver)
		case share[shard]:
			r.terms[shard] = r.beginTerm(ctx, shard)
		}
	}
}

// noteSynced marks the Source as synced once each shard that it campaigns for is won, or has
// another holder.
func (r *replica[K]) noteSynced() {
	if r.synced || r.partial || !r.isAdmittedAt(time.Now()) {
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

// retire hands over every shard, and blocks until the terms have ended. The replica stays a member
// until then, so that none with another shard count starts meanwhile. It is marked as leaving, so
// that each shard is taken over as soon as it is free.
func (r *replica[K]) retire(ctx context.Context, ticker *time.Ticker) {
	for _, t := range r.terms {
		t.setGoal(exit)
	}
	if len(r.terms) > 0 {
		r.renewAsLeaving(ctx)
	}
	for _, t := range r.terms {
		for !signals.IsClosed(t.done) {
			select {
			case <-t.done:
			case <-ticker.C:
				r.renewAsLeaving(ctx)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, r.opts.RetryPeriod)
	defer cancel()
	r.roster.leave(ctx)
}

// renewAsLeaving renews the member Lease of a replica that retires. It reports no failure, since
// the Source is about to return.
func (r *replica[K]) renewAsLeaving(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, r.opts.RetryPeriod)
	defer cancel()
	_ = r.roster.renew(ctx, true)
}
