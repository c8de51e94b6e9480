package informerset_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/internal/memserver"
)

var (
	mixtures  = flag.Uint64("differential.mixtures", 8, "how many random mixtures of middleboxes to play")
	firstSeed = flag.Uint64("differential.seed", 0, "the seed of the first")
)

type middlebox = memserver.Middlebox

// A phase has one middlebox in the way for a while.
type phase struct {
	box   middlebox
	lasts time.Duration
	// cuts closes the connections as it begins, and compacts makes their versions expire too.
	cuts, compacts bool
}

// luck is the seconds by which stock may be the first to retry. Our watches tell each other of
// the end of an outage, but each must find out for itself that it has its rights back.
func (p phase) luck() int {
	if p.box.Status == http.StatusForbidden {
		return 20
	}
	return 3 + int(p.box.RetryAfter.Seconds())
}

// failsLists is true of the failures after which both sides try a list, and may have to try again.
func (p phase) failsLists() bool {
	return p.box.Status != 0 && p.box.Status != http.StatusTooManyRequests
}

func hang(lasts time.Duration) phase {
	return phase{box: middlebox{Hang: true}, lasts: lasts, cuts: true}
}

func outages() map[string]middlebox {
	return map[string]middlebox{
		"refused":               {Refuse: true},
		"accepted and closed":   {HangUp: true},
		"429":                   {Status: http.StatusTooManyRequests, RetryAfter: time.Second},
		"429 for longer":        {Status: http.StatusTooManyRequests, RetryAfter: 8 * time.Second},
		"429 without a time":    {Status: http.StatusTooManyRequests},
		"502":                   {Status: http.StatusBadGateway},
		"503 with a time":       {Status: http.StatusServiceUnavailable, RetryAfter: time.Second},
		"403":                   {Status: http.StatusForbidden},
		"502 for watches alone": {Status: http.StatusBadGateway, OnlyWatches: true},
		"403 for watches alone": {Status: http.StatusForbidden, OnlyWatches: true},
	}
}

func proxies() map[string]middlebox {
	return map[string]middlebox{
		"nothing":                      {},
		"slow dials":                   {DialTime: 150 * time.Millisecond},
		"held headers":                 {HoldHeaders: true},
		"held headers, no bookmarks":   {HoldHeaders: true, NoBookmarks: true},
		"resets after 30 s":            {ResetAfter: 30 * time.Second},
		"resets after 50 s":            {ResetAfter: 50 * time.Second},
		"closes after 20 s":            {CloseAfter: 20 * time.Second},
		"held headers, then a reset":   {HoldHeaders: true, ResetAfter: 30 * time.Second},
		"held headers, then it closes": {HoldHeaders: true, CloseAfter: 20 * time.Second},
	}
}

func TestNoWorseThanAStockInformerBehindEachMiddlebox(t *testing.T) {
	stories := map[string][]phase{"expired": {{lasts: time.Minute}, {lasts: time.Minute, cuts: true, compacts: true}}}
	// Stock's requests would hang for ever, so the hang ends with a cut.
	stories["hangs"] = []phase{{lasts: 10 * time.Second}, hang(2 * time.Minute), {lasts: time.Minute, cuts: true}}
	for name, box := range proxies() {
		untilRenewed := cmp.Or(3*box.ResetAfter, 3*box.CloseAfter, 10*time.Minute)
		stories[name] = []phase{{box: box, lasts: untilRenewed}, {box: box, lasts: time.Minute, cuts: true}}
	}
	for name, box := range outages() {
		stories[name] = []phase{{lasts: 10 * time.Second}, {box: box, lasts: time.Minute, cuts: true}, {lasts: time.Minute}}
	}
	for name, story := range stories {
		for _, qps := range []float32{noLimit, defaultQPS} {
			t.Run(fmt.Sprintf("%s at %v QPS", name, qps), func(t *testing.T) {
				for _, protocol := range protocols() {
					t.Run(string(protocol), func(t *testing.T) { compareWithStock(t, protocol, qps, story) })
				}
			})
		}
	}
}

func TestNoWorseThanAStockInformerBehindRandomMiddleboxes(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*mixtures; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 23)) //nolint:gosec // seeded on purpose
			seconds := func(least, most int) time.Duration { return time.Duration(least+random.IntN(most-least)) * time.Second }
			var story []phase
			for range 4 {
				proxy := pickFrom(random, proxies())
				proxy.DialTime = pickFrom(random, proxies()).DialTime
				story = append(story, phase{box: proxy, lasts: seconds(60, 150), cuts: random.IntN(2) == 0, compacts: random.IntN(4) == 0})
				if random.IntN(4) == 0 {
					story = append(story, hang(seconds(2, 150)))
				}
				story = append(story, phase{box: pickFrom(random, outages()), lasts: seconds(2, 90), cuts: true})
			}
			story = append(story, phase{lasts: time.Minute})
			compareWithStock(t, protocols()[random.IntN(2)], []float32{noLimit, defaultQPS}[random.IntN(2)], story)
		})
	}
}

func pickFrom(random *rand.Rand, boxes map[string]middlebox) middlebox {
	names := slices.Sorted(maps.Keys(boxes))
	return boxes[names[random.IntN(len(names))]]
}

// A contest has a stock informer beside each of our watches, on a wire of their own. Every
// other tenant is busy, and changes each second.
type contest struct {
	*wired
	stockWire *memserver.Wire
	informers map[string]cache.SharedIndexInformer
	tick      int

	// These count seconds, summed over the tenants.
	stale, stockStale int
	inactive          int // while stock was current
}

const contestants = 8

func compareWithStock(t *testing.T, protocol memserver.Protocol, qps float32, story []phase) {
	onWire(t, protocol, qps, func(w *wired) {
		c := &contest{wired: w, informers: map[string]cache.SharedIndexInformer{}}
		w.wire.Put(story[0].box)
		w.start(contestants)
		c.startStock(protocol, qps, story[0].box)
		time.Sleep(5 * time.Second)

		// Both sides' retries are jittered, so either may be the first after a break.
		breaks, slack := 0, 0
		for _, p := range story {
			c.play(p)
			if p.cuts {
				breaks++
				slack += p.luck() * contestants / 2
			}
		}
		ours, stock := w.wire.Traffic(), c.stockWire.Traffic()
		t.Logf("stale for %d s, stock for %d s, not Active for %d s; traffic %+v, stock's %+v", c.stale, c.stockStale, c.inactive, ours, stock)

		w.atMost("seconds stale", c.stale, c.stockStale+slack)
		w.atMost("seconds not Active while stock was current", c.inactive, 2*slack)
		// While lists are refused, whoever tries less often is stale for longer afterwards. Our
		// backoff ends at 30 s and stock's at 60, and client-go v0.34 keeps its backoff from one
		// failure to the next. So a watch may list once more for each break, and for each 15 s
		// by which stock's is the staler. Only the busy half of the tenants can show that.
		slept := 2 * max(c.stockStale-c.stale, 0) / 15
		if !slices.ContainsFunc(story, phase.failsLists) {
			breaks, slept = 0, 0
		}
		w.atMost("lists", ours.Lists, stock.Lists+breaks*contestants+slept)
		c.endAlike()
	})
}

func (c *contest) startStock(protocol memserver.Protocol, qps float32, box middlebox) {
	wire, client := c.connect(c.api, protocol, qps)
	c.stockWire = wire
	wire.Put(box)
	for _, key := range c.keys {
		c.informers[key] = c.stockInformer(client, key)
		c.runStock(c.informers[key])
	}
}

func (w *world) stockInformer(client *typedcorev1.CoreV1Client, namespace string) cache.SharedIndexInformer {
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return client.ConfigMaps(namespace).List(ctx, opts)
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			return client.ConfigMaps(namespace).Watch(ctx, opts)
		},
	}, &object{}, resyncPeriod, cache.Indexers{})
	// The default handler sleeps by a clock that all tests share.
	w.ok(informer.SetWatchErrorHandler(func(*cache.Reflector, error) {}))
	return informer
}

// runStock runs informer until the test ends.
func (w *world) runStock(informer cache.SharedIndexInformer) {
	ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), logr.Discard()))
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	w.Cleanup(running.Wait)
	w.Cleanup(cancel)
}

func (c *contest) play(p phase) {
	for _, wire := range []*memserver.Wire{c.wire, c.stockWire} {
		wire.Put(p.box)
		if p.cuts {
			wire.Cut()
		}
	}
	if p.compacts {
		c.api.Bump(1)
	}
	for began := time.Now(); time.Since(began) < p.lasts; {
		c.tick++
		for i := 0; i < contestants; i += 2 {
			c.api.Put(newObject(c.keys[i]+"/clock", fmt.Sprint(c.tick)))
		}
		time.Sleep(time.Second)
		synctest.Wait()
		c.judge(p)
	}
	c.Logf("after %+v: stale for %d s, stock for %d s, not Active for %d s", p, c.stale, c.stockStale, c.inactive)
}

// judge takes a quiet tenant's stock cache for current if its busy neighbour's is. A list
// that stock makes while all watches fail does not count, as that is trouble all the same.
func (c *contest) judge(p phase) {
	for i := 0; i < contestants; i += 2 {
		busy, quiet := c.keys[i], c.keys[i+1]
		if c.valueOf(busy, "clock") != fmt.Sprint(c.tick) {
			c.stale++
		}
		clock, found, _ := c.informers[busy].GetStore().GetByKey(busy + "/clock")
		if !found || clock.(*object).Labels["value"] != fmt.Sprint(c.tick) {
			c.stockStale++
			continue
		}
		for _, key := range []string{busy, quiet} {
			if !c.isActive(key) && !p.box.OnlyWatches {
				c.inactive++
			}
		}
	}
}

// endAlike gives stock the time that its longest backoff needs.
func (c *contest) endAlike() {
	c.catchesUp(time.Second)
	time.Sleep(time.Minute)
	for key, informer := range c.informers {
		var stock []*object
		for _, obj := range informer.GetStore().List() {
			stock = append(stock, obj.(*object))
		}
		c.holds(c.view, key, describeAll(stock)...)
	}
}
