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
	// These are defaults, which the command line overrides.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "500")
	goleak.VerifyTestMain(m)
}

func TestRandomSequencesKeepTheGuarantees(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, playSequence) })
}

// A sequence makes random changes to a Lifecycle, and keeps the model in step with them. It is also
// the Lifecycle's source.
type sequence struct {
	model
	removal     lifecycle.RemovalStrategy
	sink        lifecycle.Sink[int]
	cancel      context.CancelFunc // begins the shutdown
	lastVersion int
	removals    sync.WaitGroup // the goroutines that wait for a removal to end
}

func playSequence(t *rapid.T) {
	s := newSequence(t)
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	ran := make(chan error, 1)
	go func() { ran <- s.lc.Run(ctx, s) }()
	// The bubble must empty after a failure too, so whatever still sleeps gets the time to end.
	defer time.Sleep(time.Hour)
	defer cancel()
	synctest.Wait()

	// An action that is listed twice is drawn twice as often. The one without a name follows each.
	t.Repeat(map[string]func(*rapid.T){
		"add":             s.add,
		"add again":       s.add,
		"remove":          s.remove,
		"script":          s.script,
		"script again":    s.script,
		"crash":           s.crash,
		"resync":          s.resync,
		"wait":            s.wait,
		"maybe shut down": s.maybeShutDown,
		"":                s.check,
	})

	wasInterrupted := s.shutDown
	s.healAndCompare(t)
	s.beginShutdown()
	if err := <-ran; err != nil && !wasInterrupted {
		t.Errorf("a clean shutdown returned %v", err)
	}
	// No lock is taken, so that the race detector finds a subscriber that outlives Run.
	for key, k := range s.keys {
		s.expect(!k.hasAttempts(), 1, "key %d outlived Run", key)
	}
	s.removals.Wait()
	s.check(t)
}

// newSequence draws the options, the subscribers and their dependencies.
func newSequence(t *rapid.T) *sequence {
	s := &sequence{}
	s.removal = drawOneOf(t, "removal", lifecycle.DispatchRemove, lifecycle.TrackOnly)
	s.lc = lifecycle.New[int](lifecycle.Options{
		Removal:             s.removal,
		MaxConcurrentStarts: rapid.IntRange(1, 2).Draw(t, "slots"),
		ShutdownTimeout:     time.Hour,
	})
	s.dependencies = make([][]int, rapid.IntRange(1, maxSubscribers).Draw(t, "subscribers"))
	for i := range s.dependencies {
		var names []string
		for j := range i {
			if rapid.Bool().Draw(t, fmt.Sprint(i, " after ", j)) {
				s.dependencies[i] = append(s.dependencies[i], j)
				names = append(names, fmt.Sprint(j))
			}
		}
		if err := s.lc.Register(fmt.Sprint(i), s.subscriber(i), names...); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

// Run implements lifecycle.Source.
func (s *sequence) Run(ctx context.Context, sink lifecycle.Sink[int]) error {
	s.sink = sink
	sink.Synced()
	<-ctx.Done()
	return nil
}

func drawOneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func drawKey(t *rapid.T) int { return rapid.IntRange(0, keyCount-1).Draw(t, "key") }

func (s *sequence) drawSubscriber(t *rapid.T) int {
	return rapid.IntRange(0, len(s.dependencies)-1).Draw(t, "subscriber")
}

// check fails the test if any guarantee has been violated so far.
func (s *sequence) check(t *rapid.T) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.keys {
		s.checkAtRest(key)
	}
	if len(s.violations) > 0 {
		t.Fatal(strings.Join(s.violations, "\n"))
	}
}

// add desires a key with the same version, a new one or none.
func (s *sequence) add(t *rapid.T) {
	key := drawKey(t)
	change := drawOneOf(t, "version", "same", "new", "unspecified")
	k := &s.keys[key]
	var version string
	var isNewAndHealthy bool
	s.locked(func() {
		if s.shutDown {
			return
		}
		isNewAndHealthy = !k.desired && !k.hasAttempts() && k.onStart == [maxSubscribers]behaviour{}
		k.retained = false
		if change == "unspecified" && k.desired {
			return
		}
		if change == "new" || !k.desired {
			s.lastVersion++
			k.endRun(lifecycle.CauseReplaced)
			k.version = fmt.Sprint("v", s.lastVersion)
		}
		k.desired = true
		version = k.version
	})
	s.sink.Add(key, version)
	if isNewAndHealthy && rapid.Bool().Draw(t, "watch it start") {
		s.checkStartsInTime(key)
	}
}

// checkStartsInTime checks that a healthy key is delayed by no more than the pacing of starts. That may
// be one slot for each key, because the next runs of the others may arrive later, and go first.
func (s *sequence) checkStartsInTime(key int) {
	time.Sleep(keyCount * 250 * time.Millisecond)
	synctest.Wait()
	status, _ := s.lc.Status(key)
	s.locked(func() {
		isActive := status.Phase == lifecycle.Active
		s.expect(isActive, 4, "healthy key %d is %v after a slot for each key", key, status.Phase)
	})
}

// remove removes a key, and checks that the removal ends only after the key's attempts have.
func (s *sequence) remove(t *rapid.T) {
	key := drawKey(t)
	why := drawOneOf(t, "why", lifecycle.Deselected, lifecycle.Deleted, lifecycle.HandedOver)
	k := &s.keys[key]
	var before [maxSubscribers]*attempt
	s.locked(func() {
		before = k.attempts
		switch {
		case why == lifecycle.Deselected && s.removal == lifecycle.TrackOnly:
			k.retained = k.desired
		case why == lifecycle.HandedOver:
			k.undesire(lifecycle.CauseHandedOver)
		default:
			k.undesire(lifecycle.CauseRemoved)
		}
	})
	ended := s.sink.Remove(key, why)
	s.removals.Go(func() {
		<-ended
		s.locked(func() {
			for _, a := range before {
				s.expect(a == nil || !slices.Contains(k.attempts[:], a), 1, "the removal of key %d did not wait", key)
			}
		})
	})
}

// script changes what one subscriber's later starts or cleanups do for one key.
func (s *sequence) script(t *rapid.T) {
	k := &s.keys[drawKey(t)]
	i := s.drawSubscriber(t)
	target := &k.onStart[i]
	if rapid.Bool().Draw(t, "cleanup") {
		target = &k.onCleanup[i]
	}
	scripted := drawOneOf(t, "behaviour", succeeds, fails, failsPermanently, panics, isSlow, hangs, ignoresContext)
	s.locked(func() { *target = scripted })
}

// crash makes one subscriber's goroutine fail for one key, if it has one.
func (s *sequence) crash(t *rapid.T) {
	k := &s.keys[drawKey(t)]
	i := s.drawSubscriber(t)
	s.locked(func() {
		if a := k.attempts[i]; a != nil && len(a.crash) == 0 {
			a.crash <- struct{}{}
		}
	})
}

func (s *sequence) resync(t *rapid.T) { s.lc.Resync(drawKey(t)) }

func (s *sequence) wait(t *rapid.T) {
	d := drawOneOf(t, "for", time.Millisecond, 250*time.Millisecond, 2*time.Second, 40*time.Second, 4*time.Minute)
	time.Sleep(d)
}

// maybeShutDown rarely begins the shutdown. The number is in the middle, because rapid favours the ends
// of a range.
func (s *sequence) maybeShutDown(t *rapid.T) {
	if rapid.IntRange(0, 15).Draw(t, "chance") == 7 {
		s.beginShutdown()
	}
}

func (s *sequence) beginShutdown() {
	s.locked(func() {
		s.shutDown = true
		for key := range s.keys {
			s.keys[key].undesire(lifecycle.CauseShutdown)
		}
	})
	s.cancel()
}

// healAndCompare makes every start and cleanup succeed from now on. Each key must then reach its
// desired state, by itself unless an error was permanent.
func (s *sequence) healAndCompare(t *rapid.T) {
	s.locked(func() {
		for key := range s.keys {
			clear(s.keys[key].onStart[:])
			clear(s.keys[key].onCleanup[:])
		}
	})
	time.Sleep(20 * time.Minute)
	for status := range s.lc.All() {
		if lifecycle.IsPermanent(status.Err) {
			s.lc.Resync(status.Key)
		}
	}
	time.Sleep(time.Second)
	s.check(t)
	for key, k := range s.keys {
		status, known := s.lc.Status(key)
		matches := !known
		if k.desired {
			matches = known && status.Phase == lifecycle.Active && status.Version == k.version
		}
		if !matches {
			t.Fatalf("key %d ends as %+v, but the model has %+v", key, status, k)
		}
	}
}
