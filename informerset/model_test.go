package informerset_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"pgregory.net/rapid"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// How long a key may lag behind the map. At any other time it must equal it.
const (
	lagOfAStart = 100 * time.Millisecond // an informer's sync is polled
	lagOfAFault = 3 * time.Minute        // a watch, a list and a start may each back off
)

func modelKeys() []string  { return []string{"a", "b", "c"} }
func modelNames() []string { return []string{"x", "y", "z"} }

func TestRandomSequencesAgreeWithAMap(t *testing.T) {
	defaults := map[string]string{"rapid.seed": "1", "rapid.checks": "60"}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	for _, row := range feedRows() {
		t.Run(row.name, func(t *testing.T) {
			featuretesting.SetFeatureDuringTest(t, features.WatchListClient, row.watchListGate)
			rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, func(t *rapid.T) { playSequence(t, row) }) })
		})
	}
}

// A model makes the moves, and knows what the View may say after each.
type model struct {
	row     feedRow
	server  *server
	lc      *lifecycle.Lifecycle[string]
	view    *view
	callers sync.WaitGroup

	mu        sync.Mutex // never held while a handler sleeps
	keys      map[string]*modelKey
	serial    int
	indexes   map[string]int // each divides values by its number, and keeps the remainder
	listeners []*listener
	shutDown  bool
	faults    []string
}

type modelKey struct {
	// Every value that each name has had, oldest first, with 0 for absent.
	// Values only grow, so the last ones are the plain map.
	timelines map[string][]int
	readUpTo  map[string]int // a place in the timeline, which reads never go back from

	desired, outage bool
	up              bool // it has caught up since it was added
	leaving         bool // it has not caught up since it was removed
	lagsUntil       time.Time
	scope           *scope
}

func (k *modelKey) lag(d time.Duration) {
	if until := time.Now().Add(d); until.After(k.lagsUntil) {
		k.lagsUntil = until
	}
}

func (k *modelKey) caughtUp() bool { return !k.outage && !time.Now().Before(k.lagsUntil) }

func (k *modelKey) truth() map[string]int {
	values := map[string]int{}
	for name, timeline := range k.timelines {
		if value := timeline[len(timeline)-1]; value != 0 {
			values[name] = value
		}
	}
	return values
}

func playSequence(t *rapid.T, row feedRow) {
	m := newModel(t, row)
	ctx, cancel := context.WithCancel(context.Background())
	ran := make(chan error, 1)
	go func() { ran <- m.lc.Run(ctx, nil) }()
	defer time.Sleep(time.Hour) // after a failure too, the bubble must empty
	defer cancel()
	synctest.Wait()

	actions := map[string]func(*rapid.T){
		"write": m.write, "write again": m.write, "write more": m.write, "gap": m.gap, "outage": m.outage, "heal": m.heal,
		"slow lists": m.slowLists, "lag": m.lagWatches, "lag again": m.lagWatches,
		"add": m.add, "add again": m.add, "remove": m.remove, "index": m.addIndex,
		"handle": m.handle, "handle scope": m.handleScope, "stall": m.stall, "stall again": m.stall, "resync": m.resync,
	}
	for name, action := range actions {
		actions[name] = func(t *rapid.T) {
			m.mu.Lock()
			defer m.mu.Unlock()
			action(t)
		}
	}
	actions["wait"] = func(t *rapid.T) {
		time.Sleep(rapid.SampledFrom([]time.Duration{lagOfAStart, time.Millisecond, time.Second, 40 * time.Second}).Draw(t, "for"))
	}
	actions["settle"], actions[""] = m.settle, m.check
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
	m.expect(m.server.watching("") == 0, "watches outlived Run")
	m.report(t)
}

func newModel(t *rapid.T, row feedRow) *model {
	m := &model{
		row: row, server: newServer(&object{}), lc: lifecycle.New[string](lifecycle.Options{}),
		keys: map[string]*modelKey{}, indexes: map[string]int{},
	}
	for _, key := range modelKeys() {
		m.keys[key] = &modelKey{timelines: map[string][]int{}, readUpTo: map[string]int{}}
		for _, name := range modelNames() {
			m.keys[key].timelines[name] = []int{0}
		}
	}
	set := informerset.New(setOptions{})
	var err error
	if m.view, err = informerset.Watch(set, "configmaps", row.newFeeds()(m.server, feedOptions{})); err != nil {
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

// expect keeps a failure for report, because any goroutine may call it.
func (m *model) expect(ok bool, format string, args ...any) {
	if !ok {
		m.faults = append(m.faults, fmt.Sprintf(format, args...))
	}
}

func (m *model) report(t *rapid.T) {
	if len(m.faults) > 0 {
		t.Fatalf("%s (and %d more)", m.faults[0], len(m.faults)-1)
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
	m.server.gap(func() {
		for range rapid.IntRange(0, 4).Draw(t, "writes") {
			m.write(t)
		}
	})
	for _, k := range m.keys {
		k.lag(lagOfAFault)
	}
}

func (m *model) outage(t *rapid.T) {
	key, _ := m.drawKey(t)
	m.server.fail(key, rapid.SampledFrom([]error{errForbidden, errRefused, errThrottled, errNoKind}).Draw(t, "error"))
	for other, k := range m.keys {
		k.outage = k.outage || other == key || m.row.traits&perNamespace == 0
	}
}

// slowLists makes a key's list overlap with the writes, gaps and outages that follow.
func (m *model) slowLists(t *rapid.T) {
	m.server.slowDown(rapid.SampledFrom([]time.Duration{50 * time.Millisecond, 2 * time.Second}).Draw(t, "list time"))
	m.disturbAll()
}

// lagWatches makes a shared watch bring events that are older than a key's list.
func (m *model) lagWatches(t *rapid.T) {
	m.server.lag(rapid.IntRange(0, 2).Draw(t, "events let through"))
	m.disturbAll()
}

func (m *model) disturbAll() {
	for _, k := range m.keys {
		k.outage = true
	}
}

func (m *model) heal(*rapid.T) {
	m.server.heal()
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

// add and remove only make the wish. What comes of it shows in the reads.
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
	k.desired, k.up, k.leaving = false, false, true
	m.callers.Go(func() { _ = m.lc.Remove(context.Background(), key) })
}

func (m *model) addIndex(t *rapid.T) {
	divisor := rapid.IntRange(1, 3).Draw(t, "divisor")
	name := fmt.Sprint("mod", divisor)
	err := m.view.AddIndex(name, func(obj *object) []string { return []string{strconv.Itoa(valueOf(obj) % divisor)} })
	m.expect((err != nil) == (m.indexes[name] != 0), "AddIndex(%s) = %v, with %v", name, err, slices.Sorted(maps.Keys(m.indexes)))
	m.indexes[name] = divisor
}

func valueOf(obj *object) int {
	value, _ := strconv.Atoi(obj.Labels["value"]) // write put it there
	return value
}
