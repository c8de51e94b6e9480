package model

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/tenure/tenure/lifecycle"
)

const (
	keyCount       = 3
	maxSubscribers = 4
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500")
	goleak.VerifyTestMain(m)
}

func TestRandomSequencesKeepTheGuarantees(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, playSequence) })
}

// A player makes the moves, and keeps the model in step with them.
type player struct {
	*world
	removal  lifecycle.RemovalStrategy
	cancel   context.CancelFunc
	versions int
	waiters  sync.WaitGroup
}

func playSequence(t *rapid.T) {
	p := &player{world: &world{}, removal: rapid.SampledFrom([]lifecycle.RemovalStrategy{lifecycle.DispatchRemove, lifecycle.TrackOnly}).Draw(t, "removal")}
	p.lc = lifecycle.New[int](lifecycle.Options{Removal: p.removal, MaxConcurrentStarts: rapid.IntRange(1, 2).Draw(t, "slots"), ShutdownTimeout: time.Hour})
	for i := range rapid.IntRange(1, maxSubscribers).Draw(t, "subscribers") {
		var names []string
		p.after = append(p.after, nil)
		for j := range i {
			if rapid.Bool().Draw(t, fmt.Sprint(i, " after ", j)) {
				p.after[i], names = append(p.after[i], j), append(names, fmt.Sprint(j))
			}
		}
		if err := p.lc.Register(fmt.Sprint(i), p.subscriber(i), names...); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	ran := make(chan error, 1)
	p.cancel = cancel
	go func() { ran <- p.lc.Run(ctx, p.world) }()
	defer time.Sleep(time.Hour) // after a failure too, the bubble must empty
	defer cancel()
	synctest.Wait()

	t.Repeat(map[string]func(*rapid.T){
		"add": p.add, "add again": p.add, "remove": p.remove, "script": p.script, "script again": p.script, "crash": p.crash,
		"resync": func(t *rapid.T) { p.lc.Resync(drawKey(t)) },
		"wait": func(t *rapid.T) {
			time.Sleep(rapid.SampledFrom([]time.Duration{time.Millisecond, 250 * time.Millisecond, 2 * time.Second, 40 * time.Second, 4 * time.Minute}).Draw(t, "for"))
		},
		"maybe shut down": func(t *rapid.T) {
			if rapid.IntRange(0, 15).Draw(t, "chance") == 7 {
				p.beginShutdown()
			}
		},
		"": p.check,
	})

	interrupted := p.shutDown
	p.healAndCompare(t)
	p.beginShutdown()
	if err := <-ran; err != nil && !interrupted {
		t.Errorf("a clean shutdown returned %v", err)
	}
	for key, k := range p.keys { // no lock: Run has returned, so nothing may touch it
		p.expect(k.attempts == [maxSubscribers]*attempt{}, 1, "key %d outlived Run", key)
	}
	p.waiters.Wait()
	p.check(t)
}

func drawKey(t *rapid.T) int { return rapid.IntRange(0, keyCount-1).Draw(t, "key") }

func (p *player) check(t *rapid.T) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.checkAtRest(); len(p.broken) > 0 {
		t.Fatal(strings.Join(p.broken, "\n"))
	}
}

func (k *wish) end(cause lifecycle.Cause) {
	if k.desired {
		k.ends = append(k.ends, cause)
	}
}

func (p *player) add(t *rapid.T) {
	key, change := drawKey(t), rapid.SampledFrom([]string{"same", "new", "unspecified"}).Draw(t, "version")
	k, version, healthyNewcomer := &p.keys[key], "", false
	p.locked(func() {
		if p.shutDown {
			return
		}
		healthyNewcomer = !k.desired && k.attempts == [maxSubscribers]*attempt{} && k.start == [maxSubscribers]conduct{}
		if change == "new" || !k.desired {
			p.versions++
			k.end(lifecycle.CauseReplaced)
			k.version = fmt.Sprint("v", p.versions)
		} else if change == "unspecified" {
			k.retained = false
			return
		}
		k.desired, k.retained, version = true, false, k.version
	})
	p.sink.Add(key, version)
	if healthyNewcomer && rapid.Bool().Draw(t, "watch it start") {
		time.Sleep(keyCount * 250 * time.Millisecond) // the others' successors may arrive later, and go first
		synctest.Wait()
		status, _ := p.lc.Status(key)
		p.locked(func() {
			p.expect(status.Phase == lifecycle.Active, 4, "healthy key %d is %v after a slot for each key", key, status.Phase)
		})
	}
}

func (p *player) remove(t *rapid.T) {
	key := drawKey(t)
	why := rapid.SampledFrom([]lifecycle.Departure{lifecycle.Deselected, lifecycle.Deleted, lifecycle.HandedOver}).Draw(t, "why")
	k := &p.keys[key]
	var before [maxSubscribers]*attempt
	p.locked(func() {
		switch before = k.attempts; {
		case why == lifecycle.Deselected && p.removal == lifecycle.TrackOnly:
			k.retained = k.desired
			return
		case why == lifecycle.HandedOver:
			k.end(lifecycle.CauseHandedOver)
		default:
			k.end(lifecycle.CauseRemoved)
		}
		k.desired, k.retained = false, false
	})
	ended := p.sink.Remove(key, why)
	p.waiters.Go(func() {
		<-ended
		p.locked(func() {
			for _, a := range before {
				p.expect(a == nil || !slices.Contains(k.attempts[:], a), 1, "the removal of key %d did not wait", key)
			}
		})
	})
}

func (p *player) script(t *rapid.T) {
	k, i := &p.keys[drawKey(t)], rapid.IntRange(0, len(p.after)-1).Draw(t, "subscriber")
	conducts := rapid.SampledFrom([]conduct{well, fails, hopeless, panics, slow, hangs, deaf})
	target := &k.start[i]
	if rapid.Bool().Draw(t, "cleanup") {
		target = &k.stop[i]
	}
	how := conducts.Draw(t, "conduct")
	p.locked(func() { *target = how })
}

func (p *player) crash(t *rapid.T) {
	k, i := &p.keys[drawKey(t)], rapid.IntRange(0, len(p.after)-1).Draw(t, "subscriber")
	p.locked(func() {
		if a := k.attempts[i]; a != nil && len(a.crash) == 0 {
			a.crash <- struct{}{}
		}
	})
}

func (p *player) beginShutdown() {
	p.locked(func() {
		p.shutDown = true
		for key := range p.keys {
			p.keys[key].end(lifecycle.CauseShutdown)
			p.keys[key].desired, p.keys[key].retained = false, false
		}
	})
	p.cancel()
}

// healAndCompare ends all misconduct. Each key must then come to match its last
// wish, by itself unless an error was permanent.
func (p *player) healAndCompare(t *rapid.T) {
	p.locked(func() {
		for key := range p.keys {
			p.keys[key].start, p.keys[key].stop = [maxSubscribers]conduct{}, [maxSubscribers]conduct{}
		}
	})
	time.Sleep(20 * time.Minute)
	for status := range p.lc.All() {
		if lifecycle.IsPermanent(status.Err) {
			p.lc.Resync(status.Key)
		}
	}
	time.Sleep(time.Second)
	p.check(t)
	for key := range p.keys {
		status, known := p.lc.Status(key)
		if desired := p.keys[key].desired; known != desired || desired && (status.Phase != lifecycle.Active || status.Version != p.keys[key].version) {
			t.Fatalf("key %d ends as %+v, but its last wish was %+v", key, status, p.keys[key])
		}
	}
}
