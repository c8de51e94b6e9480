package offboard_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A departureCase is one way in which the tenant a leaves.
type departureCase struct {
	leave func(*cluster)
	// departure is the journal's line for the call of Departed.
	departure string
	// whileUp is the journal if a process is running at the time, and whileDown that of the next one if not.
	whileUp, whileDown []string
}

func departureCases() map[string]departureCase {
	drained := []string{"drain a", "stop a removed", "depart a 1 deselected"}
	return map[string]departureCase{
		"deselected": {
			leave:     func(c *cluster) { c.unlabel("a", "1") },
			departure: "depart a 1 deselected",
			whileUp:   drained,
			whileDown: append([]string{"start a 1"}, drained...),
		},
		"deleted": {
			leave:     func(c *cluster) { c.delete("a") },
			departure: "depart a 1 deleted",
			whileUp:   []string{"stop a removed gone", "depart a 1 deleted"},
			whileDown: []string{"depart a 1 deleted"},
		},
		"replaced": {
			leave:     func(c *cluster) { c.label("a", "2") },
			departure: "depart a 1 replaced",
			whileUp:   []string{"stop a removed gone", "depart a 1 replaced", "start a 2"},
			whileDown: []string{"depart a 1 replaced", "start a 2"},
		},
		"replaced by a namespace that is not selected": {
			leave:     func(c *cluster) { c.unlabel("a", "2") },
			departure: "depart a 1 deleted",
			whileUp:   []string{"stop a removed gone", "depart a 1 deleted"},
			whileDown: []string{"depart a 1 deleted"},
		},
	}
}

func TestEachDepartureIsFinishedInOrder(t *testing.T) {
	for name, test := range departureCases() {
		t.Run(name, func(t *testing.T) {
			for _, noRecords := range []bool{false, true} {
				inCluster(t, func(t *testing.T, c *cluster) {
					c.noRecords = noRecords
					c.label("a", "1")
					c.start()
					c.expect("start a 1")
					test.leave(c)
					c.expect(test.whileUp...)
				})
			}
			inCluster(t, func(t *testing.T, c *cluster) {
				c.label("a", "1")
				c.start().stop()
				c.expect("start a 1", "stop a shutdown")
				test.leave(c)
				p := c.start()
				c.expect(test.whileDown...)
				assert.Equal(t, len(p.lc.Desired()), len(c.records()))
			})
		})
	}
}

// The process dies at each of its steps in turn, and another takes over.
func TestADepartureSurvivesAKillAtEveryStep(t *testing.T) {
	for name, test := range departureCases() {
		outlived := false // the first process has finished before its kill
		for steps := int64(0); !outlived; steps++ {
			inCluster(t, func(t *testing.T, c *cluster) {
				c.label("stays", "9")
				c.label("a", "1")
				first := newProcess[string](c)
				first.steps.Store(steps)
				first.run(first.offboard(first.labelled(c.selector)))
				journal := c.settle()
				test.leave(c)
				journal = append(journal, c.settle()...)
				outlived = first.steps.Load() >= 0
				first.stop()
				second := c.start()
				journal = append(journal, c.settle()...)

				hasStarted := slices.Contains(journal, "start a 1")
				isLost := hasStarted && !slices.Contains(journal, test.departure)
				isWrong := hasStarted && slices.ContainsFunc(journal, func(line string) bool {
					isOtherDeparture := strings.HasPrefix(line, "depart") && line != test.departure
					return isOtherDeparture || line == "drain stays"
				})
				if isLost || isWrong {
					c.Errorf("%s, killed after %d steps: %q", name, steps, journal)
				}
				assert.Equal(t, lifecycle.Active, second.status("stays").Phase)
				assert.Equal(t, len(second.lc.Desired()), len(c.records()))
				assert.NoError(t, second.lc.Health().SourceErr)
			})
		}
	}
}

func TestAPermanentErrorWaitsForResync(t *testing.T) {
	for step, rest := range map[string][]string{
		"drain":  {"drain a", "stop a removed", "depart a 1 deselected"},
		"depart": {"depart a 1 deselected"},
	} {
		inCluster(t, func(t *testing.T, c *cluster) {
			var calls atomic.Int32
			c.fault(step, func(context.Context, string) error {
				calls.Add(1)
				return lifecycle.Permanent(errBoom)
			})
			c.label("a", "1")
			p := c.start()
			c.unlabel("a", "1")
			c.settleFor(30 * time.Minute)
			status := p.status("a")
			assert.Equal(t, 1, calls.Load())
			assert.Equal(t, 1, status.Failures)
			assert.Equal(t, true, status.NextRetry.IsZero())
			assert.Equal(t, errBoom, status.Err)
			assert.NoError(t, p.lc.Health().SourceErr)
			assert.Equal(t, 1, strings.Count(c.log.TakeText(), "subscriber failed"))
			c.heal()
			p.lc.Resync("a")
			c.expect(rest...)
		})
	}
}

func TestAStepThatHangsIsStuckAndDelaysNoOtherKey(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		tenants := c.labelMany(100)
		release := make(chan struct{})
		c.label("a", "1")
		c.fault("depart", func(_ context.Context, key string) error {
			if key != "a" {
				<-release
			}
			return nil
		})
		p := c.start()
		c.settle()
		for _, name := range tenants {
			c.delete(name)
		}
		c.settleFor(24 * time.Hour)
		status := p.status("t0")
		assert.Equal(t, lifecycle.Stopping, status.Phase)
		assert.Equal(t, true, status.Stuck)
		assert.Equal(t, false, p.isSettled())
		assert.Equal(t, "offboarding", status.Subscribers[1].Name)
		assert.Equal(t, true, status.Subscribers[1].Stuck)
		assert.ErrorContains(t, status.Err, "departure: still running")
		c.delete("a")
		assert.Equal(t, []string{"stop a removed gone", "depart a 1 deleted"}, c.settleFor(time.Second))
		close(release)
		assert.Equal(t, map[string]int{"depart deleted": 100}, countLines(c.settle()))
		assert.Equal(t, true, p.isSettled())
	})
}

func TestAStepThatPanicsIsRetried(t *testing.T) {
	for _, step := range []string{"write", "drain", "depart"} {
		inCluster(t, func(t *testing.T, c *cluster) {
			c.label("a", "1")
			p := c.start()
			c.fault(step, func(context.Context, string) error { panic("oops") })
			c.unlabel("a", "1")
			journal := c.settle()
			assert.ErrorContains(t, p.status("a").Err, "oops")
			c.heal()
			assert.Equal(t, []string{
				"start a 1", "drain a", "stop a removed", "depart a 1 deselected",
			}, append(journal, c.settle()...))
		})
	}
}

func TestAKeyWaitsForItsRecordAndItsLastDeparture(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.fail("write", errBoom)
		c.label("a", "1")
		p := c.start()
		c.expect()
		assert.ErrorContains(t, p.status("a").Err, "write its record: boom")
		assert.Equal(t, lifecycle.Pending, p.status("a").Phase)
		assert.Equal(t, lifecycle.Desired, p.lc.Desire("a"))
		assert.Equal(t, true, p.lc.Health().Ready)
		c.heal()
		c.expect("start a 1")

		c.fail("depart", errBoom)
		c.unlabel("a", "1")
		c.expect("drain a", "stop a removed")
		assert.ErrorContains(t, p.status("a").Err, "departure: boom")
		c.label("a", "1")
		c.expect()
		assert.Equal(t, lifecycle.Pending, p.status("a").Phase)
		c.heal()
		c.expect("depart a 1 deselected", "start a 1")
	})
}

func TestWaitingForADepartureIsNoFailure(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.fault("depart", func(context.Context, string) error {
			time.Sleep(5 * time.Second)
			return nil
		})
		c.label("a", "1")
		p := c.start()
		p.lc.Observe(func(e lifecycle.Event[string]) { assert.Equal(t, nil, e.New.Err) })
		c.unlabel("a", "1")
		time.Sleep(12 * time.Second)
		c.label("a", "1")
		assert.Equal(t, lifecycle.Pending, p.status("a").Phase)
		c.expect("start a 1", "drain a", "stop a removed", "depart a 1 deselected", "start a 1")
	})
}

func TestAKeyThatIsDeletedWhileFailedDeparts(t *testing.T) {
	for _, noRecords := range []bool{false, true} {
		inCluster(t, func(t *testing.T, c *cluster) {
			c.noRecords = noRecords
			c.fail("start", errBoom)
			c.label("a", "1")
			c.start()
			c.expect()
			c.delete("a")
			c.expect("depart a 1 deleted")
		})
	}
}

func TestAMassDepartureDelaysNoNewcomer(t *testing.T) {
	const count = 2000
	inCluster(t, func(t *testing.T, c *cluster) {
		tenants := c.labelMany(count)
		p := c.start()
		c.settle()
		p.store.Limit(200, 400)
		p.store.Requests()
		var inFlight, most atomic.Int32
		c.fault("depart", func(context.Context, string) error {
			most.Store(max(most.Load(), inFlight.Add(1)))
			defer inFlight.Add(-1)
			time.Sleep(100 * time.Millisecond)
			return errBoom
		})
		for _, name := range tenants {
			c.unlabel(name, "")
		}
		c.settleFor(15 * time.Second)
		c.label("newcomer", "1")
		assert.Equal(t, true, slices.Contains(c.settleFor(time.Second), "start newcomer 1"))

		c.settleFor(5 * time.Minute)
		assert.Equal(t, map[string]int{
			"create": 1,
			"update": 1 + 2*count,
		}, p.store.Requests(), "before Departed succeeds")
		assert.Equal(t, true, most.Load() <= 8, fmt.Sprint(most.Load(), " calls at once"))
		c.heal()
		assert.Equal(t, map[string]int{"depart deselected": count}, countLines(c.settleFor(2*time.Minute)))
		assert.Equal(t, map[string]int{"delete": count}, p.store.Requests())
	})
}

func TestWithoutRecordsAKeyDrainsAndItsCodeCanTell(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		var manual resolver.Manual[string]
		c.noRecords = true
		c.lifecycle.Removal = lifecycle.TrackOnly
		scopes, finish := make(chan context.Context, 1), make(chan struct{})
		c.fault("drain", func(context.Context, string) error {
			<-finish
			return nil
		})
		p := newProcess[string](c)
		start := func(_ context.Context, s *lifecycle.Scope[string]) error {
			scopes <- s.Context()
			return nil
		}
		assert.NoError(t, p.lc.Register("reader", lifecycle.StartFunc[string](start)))
		p.run(p.offboard(&manual))
		assert.NoError(t, manual.Add("a"))
		ctx := <-scopes
		manual.Remove("a")
		assert.Equal(t, false, lifecycle.IsDraining(ctx))
		c.expect("start a")
		assert.Equal(t, true, lifecycle.IsDraining(ctx))
		close(finish)
		<-ctx.Done()
		assert.Equal(t, true, lifecycle.IsDraining(ctx))
		assert.Equal(t, lifecycle.Deselected, lifecycle.DepartureOf(ctx))
	})
}

func TestAStepCannotWaitForItsOwnKey(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		p := c.start()
		c.fault("depart", func(ctx context.Context, key string) error {
			assert.Equal(t, true, errors.Is(p.lc.Remove(ctx, key), lifecycle.ErrSelfWait))
			return nil
		})
		c.delete("a")
		c.expect("start a 1", "stop a removed gone", "depart a 1 deleted")
	})
}

func TestAStepCannotWaitForItself(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		p := c.start()
		c.settle()
		for _, step := range []string{"drain", "depart"} {
			c.fault(step, func(ctx context.Context, _ string) error {
				assert.Equal(t, true, errors.Is(p.lc.WaitSettled(ctx), lifecycle.ErrSelfWait))
				return nil
			})
		}
		c.unlabel("a", "1")
		c.expect("drain a", "stop a removed", "depart a 1 deselected")
	})
}
