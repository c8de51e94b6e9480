package informerset_test

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// These say how long a key may lag behind the model. At any other time it must agree with that.
const (
	lagOfAStart = 100 * time.Millisecond // because an informer's sync is polled
	lagOfAFault = 3 * time.Minute        // because a watch, a list and a start may each back off
)

func modelKeys() []string { return []string{"a", "b", "c"} }

func modelNames() []string { return []string{"x", "y", "z"} }

// The test is short and seeded, unless the flags -rapid.checks and -rapid.seed say otherwise.
func TestRandomSequencesAgreeWithAMap(t *testing.T) {
	defaults := map[string]string{"rapid.seed": "1", "rapid.checks": "60"}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		assert.NoError(t, flag.Set(name, value))
	}
	for _, c := range feedCases() {
		c.run(t, func(t *testing.T) {
			rapid.Check(t, func(t *rapid.T) {
				rapid.SyncTest(t, func(t *rapid.T) { playSequence(t, c) })
			})
		})
	}
}

// A model takes random actions, and knows what the View and its handlers may show after each.
type model struct {
	traits  trait // of the feed
	server  *server
	lc      *lifecycle.Lifecycle[string]
	view    *objectView
	callers sync.WaitGroup // of Add and Remove

	// mu guards the rest, and is held during each action except wait and settle. No handler holds it while it sleeps.
	mu       sync.Mutex
	keys     map[string]*modelKey
	serial   int            // the latest value that was written
	indexes  map[string]int // the divisor of each index, whose values are the remainders
	handlers []*modelHandler
	shutDown bool
	failures []string
}

// A modelKey is what the model knows of one key.
type modelKey struct {
	// timelines has every value that each name has had, oldest first, with 0 for absent. Values only grow.
	timelines map[string][]int
	// readUpTo has the place in each timeline that reads have reached. They must never go back from there.
	readUpTo map[string]int

	desired   bool
	outage    bool // a fault of the server may keep it from catching up
	up        bool // it has caught up since it was added
	leaving   bool // it has not caught up since it was removed
	lagsUntil time.Time
	scope     *scope // of its consumer, while that runs
}

// lag allows the key to be out of date for d from now.
func (k *modelKey) lag(d time.Duration) {
	if until := time.Now().Add(d); until.After(k.lagsUntil) {
		k.lagsUntil = until
	}
}

// caughtUp reports whether the key must be up to date now.
func (k *modelKey) caughtUp() bool { return !k.outage && !time.Now().Before(k.lagsUntil) }

// truth returns the value of each object that is on the server.
func (k *modelKey) truth() map[string]int {
	values := map[string]int{}
	for name, timeline := range k.timelines {
		if value := timeline[len(timeline)-1]; value != 0 {
			values[name] = value
		}
	}
	return values
}

func playSequence(t *rapid.T, c feedCase) {
	m := newModel(t, c)
	ctx, cancel := context.WithCancel(context.Background())
	ran := make(chan error, 1)
	go func() { ran <- m.lc.Run(ctx, nil) }()
	// The bubble must empty after a failure too, so sleeping handlers and backoffs get time to end.
	defer time.Sleep(time.Hour)
	defer cancel()
	synctest.Wait()

	// An action that has several names is drawn more often.
	actions := map[string]func(*rapid.T){
		"write": m.write, "write again": m.write, "write more": m.write,
		"gap": m.gap, "outage": m.outage, "heal": m.heal,
		"slow lists": m.slowLists, "lag": m.lagWatches, "lag again": m.lagWatches,
		"add": m.add, "add again": m.add, "remove": m.remove, "index": m.addIndex,
		"handle": m.handle, "handle scope": m.handleScope,
		"stall": m.stall, "stall again": m.stall, "resync": m.resync,
	}
	for name, action := range actions {
		actions[name] = func(t *rapid.T) {
			m.mu.Lock()
			defer m.mu.Unlock()
			action(t)
		}
	}
	actions["wait"] = func(t *rapid.T) {
		waits := []time.Duration{lagOfAStart, time.Millisecond, time.Second, 40 * time.Second}
		time.Sleep(rapid.SampledFrom(waits).Draw(t, "for"))
	}
	actions["settle"] = m.settle
	// rapid calls the action without a name after each of the others.
	actions[""] = m.check
	t.Repeat(actions)

	m.settle(t)
	m.check(t)
	m.locked(func() { m.shutDown = true })
	cancel()
	if err := <-ran; err != nil {
		t.Fatalf("Run: %v", err)
	}
	m.callers.Wait()
	synctest.Wait()
	m.expect(m.server.Watching("") == 0, "watches outlived Run")
	m.report(t)
}

func newModel(t *rapid.T, c feedCase) *model {
	m := &model{
		traits:  c.traits,
		server:  newServer(&object{}),
		lc:      lifecycle.New[string](lifecycle.Options{}),
		keys:    map[string]*modelKey{},
		indexes: map[string]int{},
	}
	for _, key := range modelKeys() {
		m.keys[key] = &modelKey{timelines: map[string][]int{}, readUpTo: map[string]int{}}
		for _, name := range modelNames() {
			m.keys[key].timelines[name] = []int{0}
		}
	}
	set := informerset.New(setOptions{})
	var err error
	m.view, err = informerset.Watch(set, "configmaps", c.newMaker()(m.server, feedOptions{}))
	if err != nil {
		t.Fatal(err)
	}
	if err := m.lc.Register("informers", set); err != nil {
		t.Fatal(err)
	}
	if err := m.lc.Register("consumer", lifecycle.StartFunc[string](m.consume), "informers"); err != nil {
		t.Fatal(err)
	}
	return m
}

func (m *model) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// expect keeps a failure for report, because only the test's own goroutine may fail the test. m.mu is held.
func (m *model) expect(ok bool, format string, args ...any) {
	if !ok {
		m.failures = append(m.failures, fmt.Sprintf(format, args...))
	}
}

func (m *model) report(t *rapid.T) {
	if len(m.failures) > 0 {
		t.Fatalf("%s (and %d more)", m.failures[0], len(m.failures)-1)
	}
}

func (m *model) drawKey(t *rapid.T) (string, *modelKey) {
	key := rapid.SampledFrom(modelKeys()).Draw(t, "key")
	return key, m.keys[key]
}

// write creates, updates, deletes or re-creates an object.
func (m *model) write(t *rapid.T) {
	key, k := m.drawKey(t)
	name := rapid.SampledFrom(modelNames()).Draw(t, "name")
	how := rapid.SampledFrom([]string{"put", "delete", "re-create"}).Draw(t, "how")
	_, exists := k.truth()[name]
	if exists && how != "put" {
		k.timelines[name] = append(k.timelines[name], 0)
		m.server.delete(key + "/" + name)
	}
	if !exists || how != "delete" {
		m.serial++
		k.timelines[name] = append(k.timelines[name], m.serial)
		m.server.put(key+"/"+name, strconv.Itoa(m.serial))
	}
}

func (m *model) gap(t *rapid.T) {
	m.server.Gap(func() {
		for range rapid.IntRange(0, 4).Draw(t, "writes") {
			m.write(t)
		}
	})
	for _, k := range m.keys {
		k.lag(lagOfAFault)
	}
}

func (m *model) outage(t *rapid.T) {
	key, k := m.drawKey(t)
	errs := []error{errForbidden, errRefused, errThrottled, errNoKind}
	m.server.FailIn(key, rapid.SampledFrom(errs).Draw(t, "error"))
	k.outage = true
	if !m.traits.has(perNamespace) {
		m.disturbAll()
	}
}

// slowLists makes a key's list overlap with the writes, gaps and outages that follow.
func (m *model) slowLists(t *rapid.T) {
	delays := []time.Duration{50 * time.Millisecond, 2 * time.Second}
	m.server.DelayLists(rapid.SampledFrom(delays).Draw(t, "list time"))
	m.disturbAll()
}

// lagWatches makes a shared watch bring events that are older than a key's list.
func (m *model) lagWatches(t *rapid.T) {
	m.server.Lag(true)
	m.server.LetThrough(rapid.IntRange(0, 2).Draw(t, "events let through"))
	m.disturbAll()
}

// disturbAll allows every key to be out of date until heal.
func (m *model) disturbAll() {
	for _, k := range m.keys {
		k.outage = true
	}
}

func (m *model) heal(*rapid.T) {
	m.server.Heal()
	for _, k := range m.keys {
		if k.outage {
			k.outage = false
			k.lag(lagOfAFault)
		}
	}
}

// settle heals the server, and sleeps until no key has a reason to lag.
func (m *model) settle(t *rapid.T) {
	m.locked(func() { m.heal(t) })
	for {
		synctest.Wait()
		var longest time.Duration
		m.locked(func() {
			for _, k := range m.keys {
				longest = max(longest, time.Until(k.lagsUntil))
			}
		})
		if longest == 0 {
			return
		}
		time.Sleep(longest)
	}
}

// add desires a key. Neither it nor remove waits, and what comes of them shows in the reads.
func (m *model) add(t *rapid.T) {
	key, k := m.drawKey(t)
	if !k.desired {
		k.desired = true
		k.lag(lagOfAStart)
	}
	m.callers.Go(func() { _ = m.lc.Add(context.Background(), key) })
}

func (m *model) remove(t *rapid.T) {
	key, k := m.drawKey(t)
	k.desired = false
	k.up = false
	k.leaving = true
	m.callers.Go(func() { _ = m.lc.Remove(context.Background(), key) })
}

func (m *model) addIndex(t *rapid.T) {
	divisor := rapid.IntRange(1, 3).Draw(t, "divisor")
	name := fmt.Sprint("mod", divisor)
	err := m.view.AddIndex(name, func(obj *object) []string { return []string{strconv.Itoa(valueOf(obj) % divisor)} })
	isDuplicate := m.indexes[name] != 0
	m.expect((err != nil) == isDuplicate, "AddIndex(%s) = %v, with the indexes %v", name, err, m.indexes)
	m.indexes[name] = divisor
}
