package shard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/leaderelection"

	"github.com/tenure/tenure/internal/signals"
)

// A goal is what the replica has told a term to do with its shard.
type goal int32

const (
	// keep means to win the shard, and to hold it.
	keep goal = iota
	// handOver means to give the shard up. If some keys are stuck, the others resume meanwhile.
	handOver
	// exit means to give the shard up, and never to resume a key.
	exit
)

// A term is one campaign for one shard, and the holding of the shard if that is won. It runs on a
// goroutine of its own, and the replica steers it with setGoal.
type term[K comparable] struct {
	shard  int
	opts   Options
	gate   *gate[K]
	leader *leaderRunner // nil except for shard 0

	currentGoal atomic.Int32
	goalChanged chan struct{} // wakes the term when currentGoal has changed
	done        chan struct{} // closed when the term has ended
}

// beginTerm starts a term whose goal is keep. It makes its requests under ctx.
func (r *replica[K]) beginTerm(ctx context.Context, shard int) *term[K] {
	t := &term[K]{
		shard:       shard,
		opts:        r.opts,
		gate:        r.gate,
		goalChanged: make(chan struct{}, 1),
		done:        make(chan struct{}),
	}
	if shard == 0 {
		t.leader = r.leader
	}
	go func() {
		defer close(t.done)
		t.run(ctx, r.roster, r.won)
	}()
	return t
}

func (t *term[K]) goal() goal { return goal(t.currentGoal.Load()) }

func (t *term[K]) setGoal(next goal) {
	previous := goal(t.currentGoal.Swap(int32(next)))
	if previous != next {
		signals.Poke(t.goalChanged)
	}
}

// report shows an error about some part of the shard in status, or clears it for nil.
func (t *term[K]) report(what string, err error) {
	t.gate.report(fmt.Sprintf("shard %d %s", t.shard, what), err)
}

// run campaigns for the shard's Lease, and runs the shard's keys while it holds that. It sends on
// onWin if it wins. It returns once the Lease is lost, or has been given up because the goal has
// changed.
func (t *term[K]) run(ctx context.Context, roster *roster, onWin chan<- struct{}) {
	// lead ends when the Lease can no longer be trusted, or is no longer needed.
	lead, stopLeading := context.WithCancel(ctx)
	defer stopLeading()
	lock := &leaseLock{
		roster: roster,
		name:   t.opts.shardLease(t.shard),
		lost:   stopLeading,
		report: func(err error) { t.report("Lease", err) },
	}
	won := make(chan struct{})
	// ReleaseOnCancel is not set. It would release the Lease before the keys have stopped, and
	// after a failed renewal would spend another RenewDeadline on that before saying so.
	election := leaderelection.LeaderElectionConfig{
		Lock:          lock,
		Name:          lock.name,
		LeaseDuration: t.opts.LeaseDuration,
		RenewDeadline: t.opts.RenewDeadline,
		RetryPeriod:   t.opts.RetryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(won) },
			OnStoppedLeading: stopLeading,
		},
	}
	elector, err := leaderelection.NewLeaderElector(election)
	if err != nil {
		lock.report(err)
		return
	}
	var electing sync.WaitGroup
	electing.Go(func() { elector.Run(lead) })

	if t.awaitWin(lead, won) {
		t.gate.open(t.shard, nil)
		signals.Poke(onWin)
		t.hold(lead)
	}
	lost := lead.Err() != nil
	t.leader.stop()
	t.gate.shut(t.shard)
	t.gate.markReleased(t.shard)
	stopLeading()
	electing.Wait()
	// An elector that is cancelled leaves the metric leader_election_master_status at 1. Making
	// another is the only way that client-go offers to set it to 0.
	_, _ = leaderelection.NewLeaderElector(election) // the same settings have been accepted above
	lock.stopTimer()
	if !lost && len(t.gate.unfinished(t.shard)) == 0 {
		lock.release(ctx)
	}
	lock.report(nil)
}

// awaitWin blocks until the Lease is won. It reports false if lead ends first, or the goal is no
// longer keep.
func (t *term[K]) awaitWin(lead context.Context, won <-chan struct{}) bool {
	for t.goal() == keep {
		select {
		case <-won:
			return lead.Err() == nil
		case <-lead.Done():
			return false
		case <-t.goalChanged:
		}
	}
	return false
}

// hold follows the goal of a shard that has been won. It blocks until the Lease is lost, or until
// the shard is to be given up and its keys have all stopped. The elector renews the Lease all the
// while.
func (t *term[K]) hold(lead context.Context) {
	timeout := t.opts.HandoverTimeout
	allOpen := true // no handover has shut any of the keys
	for lead.Err() == nil {
		goal := t.goal()
		if goal == keep {
			if !allOpen {
				t.gate.open(t.shard, nil)
			}
			allOpen = true
			timeout = t.opts.HandoverTimeout
			t.leader.start(lead)
			select {
			case <-lead.Done():
			case <-t.goalChanged:
			}
			continue
		}

		// The Leader is stopped before the keys are, so that they run on while it hangs.
		if !t.stopLeader(lead) {
			continue
		}
		t.gate.shut(t.shard)
		allOpen = false
		t.awaitStops(lead, goal, timeout, t.gate.unfinished(t.shard))
		if t.goal() != goal {
			continue
		}
		stuck := t.gate.unfinished(t.shard)
		if len(stuck) == 0 {
			return
		}
		t.awaitStuck(lead, goal, stuck)
		// With a fixed timeout, keys that are merely slow could take turns at being stuck for ever.
		timeout *= 2
	}
}

// stopLeader cancels the Leader's work, and blocks until that has returned. It reports false if the
// goal changes or the Lease is lost first.
func (t *term[K]) stopLeader(lead context.Context) bool {
	defer t.report("leader", nil)
	stopped := t.leader.stop()
	overdue := time.After(t.opts.HandoverTimeout)
	for !signals.IsClosed(stopped) {
		select {
		case <-stopped:
		case <-overdue:
			t.report("leader", errors.New("keeping the Lease, because the leader's work has not stopped"))
		case <-t.goalChanged:
			return false
		case <-lead.Done():
			return false
		}
	}
	return true
}

// awaitStuck blocks until the stuck keys have stopped, the goal changes or the Lease is lost, and
// names those keys in status meanwhile. Unless the replica is exiting, it resumes the Leader and
// the shard's other keys, and also each stuck key that stops before the rest.
func (t *term[K]) awaitStuck(lead context.Context, goal goal, stuck endings[K]) {
	defer t.report("handover", nil)
	reported := 0
	for len(stuck) > 0 && t.goal() == goal && lead.Err() == nil {
		if len(stuck) != reported {
			reported = len(stuck)
			t.report("handover", stuckError(stuck))
			if goal == handOver {
				t.gate.open(t.shard, stuck)
				t.leader.start(lead)
			}
		}
		t.awaitStops(lead, goal, t.opts.HandoverTimeout, stuck)
		maps.DeleteFunc(stuck, func(_ K, ended <-chan struct{}) bool { return signals.IsClosed(ended) })
	}
}

// awaitStops blocks until all of keys have stopped. It also returns after timeout, when ctx ends,
// and when the goal changes.
func (t *term[K]) awaitStops(ctx context.Context, goal goal, timeout time.Duration, keys endings[K]) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, ended := range keys {
		for !signals.IsClosed(ended) && t.goal() == goal && ctx.Err() == nil {
			select {
			case <-ended:
			case <-t.goalChanged:
			case <-ctx.Done():
			}
		}
	}
}

// stuckError counts the stuck keys, and names the first ten.
func stuckError[K comparable](stuck endings[K]) error {
	var names []string
	for key := range stuck {
		names = append(names, fmt.Sprint(key))
	}
	slices.Sort(names)
	if len(names) == 1 {
		return fmt.Errorf("keeping the Lease, because 1 key has not stopped: %v", names)
	}
	shown := names[:min(len(names), 10)]
	return fmt.Errorf("keeping the Lease, because %d keys have not stopped: %v", len(names), shown)
}
