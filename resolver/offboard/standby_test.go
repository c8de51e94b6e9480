package offboard_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func (p *process[K]) lead() (resign func()) {
	ctx, cancel := context.WithCancel(p.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		p.lc.Lead(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

func TestOnlyTheLeaderTakesSteps(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.lifecycle.Standby = true
		w.label("a", "1")
		w.label("b", "2")
		p := w.start()
		assert.SameItems(t, []string{"start a 1", "start b 2"}, w.news())
		assert.Equal(t, 0, len(w.records()))

		resign := p.lead()
		w.noted()
		assert.Equal(t, 2, len(w.records()))

		var draining atomic.Bool
		w.fault("drain", func(ctx context.Context, key string) error {
			draining.Store(true)
			defer draining.Store(false)
			defer time.Sleep(time.Second)
			return untilDone(ctx, key)
		})
		w.unlabel("a", "1")
		w.noted()
		assert.Equal(t, true, draining.Load())
		resign()
		assert.Equal(t, false, draining.Load())
		w.heal()
		w.noted("stop a handed over")

		p.store.Requests()
		w.delete("b")
		w.noted("stop b removed gone")
		w.label("b", "3")
		w.noted()
		assert.ErrorContains(t, p.status("b").Err, "the departure of its last holder")
		assert.Equal(t, nil, p.store.Requests())

		defer p.lead()()
		synctest.Wait()
		assert.SameItems(t, []string{
			"start a 1", "drain a", "stop a removed", "depart a 1 deselected", "depart b 2 replaced", "start b 3",
		}, w.news())
	})
}

func TestAStandbyLetsNoHolderInherit(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		w.served()
		w.delete("a")
		w.label("a", "2")
		w.lifecycle.Standby = true
		standby, leader := w.start(), w.start()
		w.noted()
		assert.Equal(t, true, standby.lc.Health().Ready, "an election may wait for that")
		defer leader.lead()()
		w.noted("depart a 1 replaced", "start a 2", "start a 2")
	})
}

func TestAStandbyKeepsNoProofThatNamesNoHolder(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.lifecycle.Standby = true
		var prompt, late puppet
		leader, standby := w.startOn(&prompt), w.startOn(&late)
		resign := leader.lead()
		for _, source := range []*puppet{&prompt, &late} {
			source.Add("a", "")
			source.Synced()
		}
		w.news()
		for _, source := range []*puppet{&prompt, &late} {
			source.Remove("a", lifecycle.Deleted)
			source.Add("a", "")
			assert.Equal(t, 1, tally(w.news())["start a"])
		}
		resign()
		defer standby.lead()()
		w.noted()
	})
}

func TestAKeyThatOnlyEverFailedOnAStandbyNeedsNoDrain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.lifecycle.Standby = true
		w.fail("start", errBoom)
		w.fail("drain", errBoom)
		w.label("a", "1")
		p := w.start()
		w.noted()
		defer p.lead()()
		w.noted()
		w.unlabel("a", "1")
		w.noted("depart a 1 deselected")
	})
}

func TestNoReplicaTakesAHeldKeyForAbsent(t *testing.T) {
	for _, standby := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			w.labelMany(20)
			w.served()
			w.lifecycle.Standby = standby
			p := newProcess[string](w)
			live := resolver.New(p.offboard(p.labelled("tenant=yse")))
			p.run(live)
			w.noted()
			assert.Equal(t, []any{false, 20, lifecycle.Unknown}, []any{live.Synced(), p.lc.Health().Held, p.lc.Desire("t0")})
			w.confirm(p.lc.Health().SourceErr)
			w.news()
			assert.Equal(t, []any{true, 0, lifecycle.Undesired}, []any{live.Synced(), p.lc.Health().Held, p.lc.Desire("t0")})
		})
	}
}

func TestWhatASourceSaysBeforeTheElectionCountsAfterIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.served(directory(map[string]string{"replaced": "1", "deleted": ""}))
		w.lifecycle.Standby = true
		var source puppet
		p := w.start(&source)
		source.Add("replaced", "2")
		source.Remove("deleted", lifecycle.Deleted)
		w.noted()
		source.Synced()
		w.noted()
		defer p.lead()()
		assert.SameItems(t, []string{"depart deleted deleted", "depart replaced 1 replaced", "start replaced 2"}, w.news())
	})
}

func TestAKeyThatAStandbyHasServedIsDrainedThoughItFails(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.lifecycle.Standby = true
		w.label("a", "1")
		p, crash := newProcess[string](w), make(chan struct{})
		p.lc = lifecycle.New[string](w.lifecycle)
		assert.NoError(t, p.lc.Register("app", lifecycle.StartFunc[string](func(ctx context.Context, s *lifecycle.Scope[string]) error {
			if err := p.step(ctx, "start", s.Key()); err != nil {
				return err
			}
			s.Go(func(context.Context) error {
				<-crash
				return errBoom
			})
			return nil
		})))
		p.run(p.offboard(p.labelled(w.selector)))
		w.fail("start", errBoom)
		close(crash)
		w.noted()
		defer p.lead()()
		w.noted()
		w.unlabel("a", "1")
		w.noted("drain a", "depart a 1 deselected")
	})
}

// The leader's watch may skip a holder altogether, and then it has no departure to finish.
func TestAStandbyAwaitsNoDepartureOfAHolderThatWasNeverRecorded(t *testing.T) {
	for _, hasLed := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			w.served(resolver.Static("a"))
			w.lifecycle.Standby = true
			p := w.start(resolver.Static("a"))
			w.noted("start a")

			resign := func() {}
			if hasLed {
				resign = p.lead()
				w.noted()
				p.store.Fail(errBoom)
			}
			w.label("a", "1")
			w.noted()
			resign()
			w.delete("a")
			w.noted("stop a removed gone", "start a")
		})
	}
}
