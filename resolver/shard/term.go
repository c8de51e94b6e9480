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

// What a replica wants done with a shard.
const (
	keep int32 = iota
	handOver
	exit // hand over, and never resume
)

// A term is one campaign for one shard, and the holding of it if that is won.
type term[K comparable] struct {
	shard   int
	opts    Options
	gate    *gate[K]
	office  *office // nil but for shard 0
	aim     atomic.Int32
	changed chan struct{} // aim has
	done    chan struct{} // the replica waits for this
}

func (r *replica[K]) beginTerm(ctx context.Context, shard int) *term[K] {
	t := &term[K]{shard: shard, opts: r.opts, gate: r.gate, changed: make(chan struct{}, 1), done: make(chan struct{})}
	if shard == 0 {
		t.office = r.office
	}
	go func() {
		defer close(t.done)
		t.run(ctx, r.roster, r.poke)
	}()
	return t
}

func (t *term[K]) setAim(aim int32) {
	if t.aim.Swap(aim) != aim {
		signals.Poke(t.changed)
	}
}

func (t *term[K]) report(what string, err error) {
	t.gate.report(fmt.Sprintf("shard %d %s", t.shard, what), err)
}

func (t *term[K]) run(ctx context.Context, roster *roster, poke chan<- struct{}) {
	// lead ends when the Lease can no longer be trusted, or is no longer needed.
	lead, stopLeading := context.WithCancel(ctx)
	defer stopLeading()
	lock := &leaseLock{roster: roster, name: t.opts.shardLease(t.shard), lost: stopLeading, report: func(err error) { t.report("Lease", err) }}
	won := make(chan struct{})
	// ReleaseOnCancel would release before the keys have stopped, and after a failed
	// renewal would spend another RenewDeadline on that before saying so.
	election := leaderelection.LeaderElectionConfig{
		Lock: lock, Name: lock.name,
		LeaseDuration: t.opts.LeaseDuration, RenewDeadline: t.opts.RenewDeadline, RetryPeriod: t.opts.RetryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(won) }, OnStoppedLeading: stopLeading},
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
		signals.Poke(poke)
		t.hold(lead)
	}
	lost := lead.Err() != nil
	t.office.resign()
	t.gate.shut(t.shard)
	t.gate.letGo(t.shard)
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

func (t *term[K]) awaitWin(lead context.Context, won <-chan struct{}) bool {
	for t.aim.Load() == keep {
		select {
		case <-won:
			return lead.Err() == nil
		case <-lead.Done():
			return false
		case <-t.changed:
		}
	}
	return false
}

// hold returns when the Lease is lost, or the shard is to go and its keys have all
// stopped. The elector renews all the while.
func (t *term[K]) hold(lead context.Context) {
	patience, allOpen := t.opts.HandoverTimeout, true
	for lead.Err() == nil {
		aim := t.aim.Load()
		if aim == keep {
			if !allOpen {
				t.gate.open(t.shard, nil)
			}
			t.office.assume(lead)
			patience, allOpen = t.opts.HandoverTimeout, true
			select {
			case <-lead.Done():
			case <-t.changed:
			}
			continue
		}
		if !t.awaitResignation(lead) {
			continue
		}
		t.gate.shut(t.shard)
		allOpen = false
		t.awaitStops(lead, aim, patience, t.gate.unfinished(t.shard))
		if t.aim.Load() != aim {
			continue
		}
		stuck := t.gate.unfinished(t.shard)
		if len(stuck) == 0 {
			return
		}
		t.outlast(lead, aim, stuck)
		patience *= 2 // or slow keys could take turns at being stuck for ever
	}
}

// awaitResignation comes before the keys are stopped, so that they run on while a
// Leader hangs. It reports false if the aim has changed or the Lease is lost.
func (t *term[K]) awaitResignation(lead context.Context) bool {
	defer t.report("leader", nil)
	resigned, overdue := t.office.resign(), time.After(t.opts.HandoverTimeout)
	for !signals.IsClosed(resigned) {
		select {
		case <-resigned:
		case <-overdue:
			t.report("leader", errors.New("keeping the Lease, because the leader's work has not stopped"))
		case <-t.changed:
			return false
		case <-lead.Done():
			return false
		}
	}
	return true
}

// outlast waits for the stuck keys. Unless the replica is exiting, it resumes the
// others meanwhile, and also those that stop late.
func (t *term[K]) outlast(lead context.Context, aim int32, stuck map[K]<-chan struct{}) {
	defer t.report("handover", nil)
	for reported := 0; len(stuck) > 0 && t.aim.Load() == aim && lead.Err() == nil; {
		if len(stuck) != reported {
			reported = len(stuck)
			t.report("handover", stuckError(stuck))
			if aim == handOver {
				t.gate.open(t.shard, stuck)
				t.office.assume(lead)
			}
		}
		t.awaitStops(lead, aim, t.opts.HandoverTimeout, stuck)
		maps.DeleteFunc(stuck, func(_ K, ended <-chan struct{}) bool { return signals.IsClosed(ended) })
	}
}

// awaitStops also returns after limit, and when the aim changes.
func (t *term[K]) awaitStops(ctx context.Context, aim int32, limit time.Duration, runs map[K]<-chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, ended := range runs {
		for !signals.IsClosed(ended) && t.aim.Load() == aim && ctx.Err() == nil {
			select {
			case <-ended:
			case <-t.changed:
			case <-ctx.Done():
			}
		}
	}
}

func stuckError[K comparable](stuck map[K]<-chan struct{}) error {
	var names []string
	for key := range stuck {
		names = append(names, fmt.Sprint(key))
	}
	slices.Sort(names)
	return fmt.Errorf("keeping the Lease, because %d keys have not stopped: %v", len(names), names[:min(len(names), 10)])
}
