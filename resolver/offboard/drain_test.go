package offboard_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestAReturnWithinTheGracePeriodIsNoDeparture(t *testing.T) {
	for option, grace := range map[time.Duration]time.Duration{0: 10 * time.Second, time.Hour: time.Hour} {
		inWorld(t, func(t *testing.T, w *world) {
			w.opts.GracePeriod = option
			w.label("a", "1")
			p := w.start()
			w.noted("start a 1")
			p.store.Requests()
			w.unlabel("a", "1")
			assert.Equal(t, nil, w.newsAfter(grace-time.Second))
			assert.Equal(t, []any{lifecycle.Active, false, false}, []any{p.status("a").Phase, p.status("a").Draining, p.settles()})
			w.label("a", "1")
			w.noted()
			assert.Equal(t, 0, p.store.Requests()["update"])
			w.unlabel("a", "1")
			assert.Equal(t, []string{"drain a"}, w.newsAfter(grace))
		})
	}
}

func TestAMoveBetweenSelectorsIsNoDeparture(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tenants, paid := w.labelMany(400), w.Connect()
		w.start(resolver.Namespaces(paid.Namespaces(), "tenant=paid"))
		w.news()
		paid.Lag(true)
		for _, name := range tenants {
			w.Put(namespace(name, "", "paid"))
		}
		time.Sleep(5 * time.Second)
		paid.Lag(false)
		w.noted()
	})
}

func TestADrainShowsResumesAndEndsWithTheLabel(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.fail("drain", errBoom)
		w.label("a", "1")
		p := w.start()
		w.unlabel("a", "1")
		w.noted("start a 1")
		assert.Equal(t, []any{true, lifecycle.Degraded}, []any{p.status("a").Draining, p.status("a").Phase})
		assert.ErrorContains(t, p.status("a").Err, "drain: boom")

		p.stop()
		p = w.start()
		w.noted("stop a shutdown", "start a 1")
		assert.Equal(t, true, p.status("a").Draining)

		w.label("a", "1")
		w.noted()
		assert.Equal(t, []any{false, lifecycle.Active, "serving"}, []any{p.status("a").Draining, p.status("a").Phase, w.records()[0].Data["state"]})
		w.unlabel("a", "1")
		w.noted()
		w.delete("a")
		w.noted("stop a removed gone", "depart a 1 deleted")
	})
}

func TestADrainsDeadlineCountsAcrossRestarts(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.opts.DrainTimeout = 150 * time.Second
		w.fail("drain", errBoom)
		w.label("a", "1")
		p := w.start()
		w.unlabel("a", "1")
		w.noted("start a 1")
		p.stop()
		w.start()
		w.noted("stop a shutdown", "start a 1")
		w.noted("stop a removed", "depart a 1 deselected unfinished")
		assert.Equal(t, 1, strings.Count(w.logged(), "its drain has timed out"))
	})
}

func TestADrainTakesAnHourAtMostByDefault(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.fault("drain", untilDone)
		w.label("a", "1")
		p := w.start()
		w.unlabel("a", "1")
		assert.Equal(t, []string{"start a 1"}, w.newsAfter(time.Hour))
		assert.Equal(t, []any{false, nil}, []any{p.status("a").Stuck, p.status("a").Err})
		w.noted("stop a removed", "depart a 1 deselected unfinished")
	})
}

func TestADrainEndsOnTimeThoughItsRecordCannotBeWritten(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.opts.DrainTimeout = 10 * time.Second
		w.label("a", "1")
		w.start()
		w.fail("write", errBoom)
		w.unlabel("a", "1")
		w.noted("start a 1", "stop a removed")
		w.heal()
		w.noted("depart a 1 deselected unfinished")
	})
}

func TestAKeyThatWasNeverServedNeedsNoDrain(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			w.fail("start", errBoom)
			w.fail("drain", errBoom)
			w.label("a", "1")
			p := w.start()
			w.noted()
			if restarts {
				p.stop()
				w.start()
			}
			w.unlabel("a", "1")
			w.noted("depart a 1 deselected")
		})
	}
}

func TestAKeyThatWasServedOnceIsDrainedThoughItFails(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.fail("start", errBoom)
		w.label("a", "1")
		p := w.start()
		w.noted()
		w.heal()
		w.noted("start a 1")
		p.stop()
		w.fail("start", errBoom)
		w.start()
		w.noted("stop a shutdown")
		w.unlabel("a", "1")
		w.noted("drain a", "depart a 1 deselected")
	})
}

func TestAKeyIsNotDrainedWhileAWatchThatMightSelectItIsDown(t *testing.T) {
	for plan, want := range map[string][]string{"paid": nil, "none": {"drain a", "stop a removed", "depart a 1 deselected"}} {
		inWorld(t, func(t *testing.T, w *world) {
			w.label("a", "1")
			paid := w.Connect()
			p := w.start(resolver.Namespaces(paid.Namespaces(), "tenant=paid"))
			w.noted("start a 1")
			paid.Fail(errBoom)
			w.noted()
			w.Put(namespace("a", "1", plan))
			assert.Equal(t, nil, w.newsAfter(time.Hour))
			assert.ErrorContains(t, p.status("a").Err, "cannot tell")
			paid.Fail(nil)
			assert.Equal(t, want, w.newsAfter(2*time.Minute))
			assert.NoError(t, p.status("a").Err)
		})
	}
}

func TestADrainDoesNotTimeOutWhileItWaitsForItsTurn(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tenants := w.labelMany(500)
		w.opts.DrainTimeout = 2 * time.Second
		w.fault("drain", func(context.Context, string) error {
			time.Sleep(time.Second)
			return nil
		})
		w.start()
		w.news()
		for _, name := range tenants {
			w.unlabel(name, "")
		}
		assert.Equal(t, map[string]int{"drain": 500, "stop removed": 500, "depart deselected": 500}, tally(w.newsAfter(time.Hour)))
	})
}

func TestAKeyThatIsServedInPartIsDrained(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		p := newProcess[string](w)
		fail := func(context.Context, string) error { return errBoom }
		assert.NoError(t, p.lc.Register("dashboards", lifecycle.Funcs[string]{Add: fail}, "app"))
		p.run(p.offboard(p.labelled(w.selector)))
		w.noted("start a 1")
		w.unlabel("a", "1")
		w.noted("drain a", "stop a removed", "depart a 1 deselected")
	})
}

func TestAKeyThatWasOnlyPreparedNeedsNoDrain(t *testing.T) {
	type subscriber = lifecycle.Subscriber[string]
	type holder struct {
		claims.Preparer[subscriber]
		lifecycle.Funcs[string]
	}
	prepares := &holder{}
	prepares.Preparer = claims.NewPreparer[subscriber](prepares)
	for s, want := range map[subscriber][]string{
		prepares:                    {"depart a 1 deselected"},
		struct{ *holder }{prepares}: {"drain a", "depart a 1 deselected"},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.fail("start", errBoom)
			w.label("a", "1")
			p := newProcess[string](w)
			assert.NoError(t, p.lc.Register("rights", s))
			p.run(p.offboard(p.labelled(w.selector)))
			w.noted()
			w.unlabel("a", "1")
			w.noted(want...)
		})
	}
}

func TestAKeyIsNotDrainedWhileTheWatchThatExcludesItIsDown(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Put(namespace("a", "1", "trial"))
		p, exclusion := newProcess[string](w), w.Connect()
		others := resolver.Except(p.labelled("tenant"), resolver.Namespaces(exclusion.Namespaces(), "tenant=trial"))
		p.run(p.offboard(resolver.New(p.labelled("tenant=trial"), others)))
		exclusion.Fail(errBoom)
		w.noted("start a 1")
		w.label("a", "1")
		w.noted()
		exclusion.Fail(nil)
		assert.Equal(t, nil, w.newsAfter(time.Hour))
	})
}

func TestAnOutageDoesNotRestartTheGracePeriod(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.opts.GracePeriod = time.Hour
		w.label("a", "1")
		p := w.start()
		w.noted("start a 1")
		w.unlabel("a", "1")
		time.Sleep(30 * time.Minute)
		p.namespaces.Fail(errBoom)
		w.noted()
		p.namespaces.Fail(nil)
		assert.Equal(t, []string{"drain a", "stop a removed", "depart a 1 deselected"}, w.newsAfter(30*time.Minute))
	})
}
