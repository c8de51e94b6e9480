package shard

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/tools/leaderelection"
)

// A term is one campaign for one shard, and the holding of it if that is won.
type term[K comparable] struct {
	shard   int
	opts    Options
	gate    *gate[K]
	wanted  atomic.Bool
	changed chan struct{} // wanted has
	done    chan struct{} // the replica waits for this
}

func (r *replica[K]) beginTerm(ctx context.Context, shard int) *term[K] {
	t := &term[K]{shard: shard, opts: r.opts, gate: r.gate, changed: make(chan struct{}, 1), done: make(chan struct{})}
	t.wanted.Store(true)
	go func() {
		defer close(t.done)
		t.run(ctx, r.roster, r.poke)
	}()
	return t
}

func (t *term[K]) setWanted(wanted bool) {
	if t.wanted.Swap(wanted) != wanted {
		signal(t.changed)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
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
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, Name: lock.name,
		LeaseDuration: t.opts.LeaseDuration, RenewDeadline: t.opts.RenewDeadline, RetryPeriod: t.opts.RetryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(won) }, OnStoppedLeading: stopLeading},
	})
	if err != nil {
		lock.report(err)
		return
	}
	var electing sync.WaitGroup
	electing.Go(func() { elector.Run(lead) })

	if t.awaitWin(lead, won) {
		t.gate.open(t.shard, nil)
		signal(poke)
		t.hold(lead)
	}
	lost := lead.Err() != nil
	t.gate.shut(t.shard)
	t.gate.letGo(t.shard)
	stopLeading()
	electing.Wait()
	lock.stopTimer()
	if !lost && len(t.gate.unfinished(t.shard)) == 0 {
		lock.release(ctx)
	}
	lock.report(nil)
	t.report("handover", nil)
}

func (t *term[K]) awaitWin(lead context.Context, won <-chan struct{}) bool {
	for t.wanted.Load() {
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

// hold returns when the Lease is lost, or the shard is unwanted and its keys have
// all stopped. The elector renews all the while.
func (t *term[K]) hold(lead context.Context) {
	for lead.Err() == nil {
		if t.wanted.Load() {
			select {
			case <-lead.Done():
			case <-t.changed:
			}
			continue
		}
		t.gate.shut(t.shard)
		patience, cancel := context.WithTimeout(lead, t.opts.HandoverTimeout)
		t.awaitStops(patience, t.gate.unfinished(t.shard))
		cancel()
		stuck := t.gate.unfinished(t.shard)
		if len(stuck) == 0 && !t.wanted.Load() || lead.Err() != nil {
			return
		}
		if !t.wanted.Load() {
			t.report("handover", stuckError(stuck))
			t.gate.open(t.shard, stuck)
			t.awaitStops(lead, stuck)
			t.report("handover", nil)
		}
		if t.wanted.Load() && lead.Err() == nil {
			t.gate.open(t.shard, nil)
		}
	}
}

// awaitStops also returns when the shard is wanted again.
func (t *term[K]) awaitStops(ctx context.Context, runs map[K]<-chan struct{}) {
	for _, ended := range runs {
		for !isClosed(ended) && !t.wanted.Load() && ctx.Err() == nil {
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
