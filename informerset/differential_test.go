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
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
)

var (
	mixtures  = flag.Uint64("differential.mixtures", 2, "how many random mixtures of middleboxes to play")
	firstSeed = flag.Uint64("differential.seed", 0, "the seed of the first mixture")
)

// A period has one middlebox in the way for a while.
type period struct {
	box   middlebox
	lasts time.Duration
	// cuts closes the connections as the period begins, and compacts makes the watches' versions expire.
	cuts, compacts bool
}

// headStart returns the seconds by which a stock informer may be the first to retry after p, by chance. Our
// watches tell each other of the end of an outage, but each must find out for itself that it has its rights back.
func (p period) headStart() int {
	if p.box.Status == http.StatusForbidden {
		return 20
	}
	return 3 + int(p.box.RetryAfter.Seconds())
}

// failsLists is true of the failures after which both sides try a list, and may have to try again.
func (p period) failsLists() bool {
	return p.box.Status != 0 && p.box.Status != http.StatusTooManyRequests
}

// hang returns a period in which no request is answered. The next period must cut the connections, or a stock
// informer's requests would hang for ever.
func hang(lasts time.Duration) period {
	return period{box: middlebox{Hang: true}, lasts: lasts, cuts: true}
}

// A setup says how both sides reach the server.
type setup struct {
	protocol memserver.Protocol
	qps      float32
}

func (s setup) String() string { return fmt.Sprintf("%s at %v QPS", s.protocol, s.qps) }

// setups returns each protocol and each rate limit once, or with -full in every combination.
func setups() []setup {
	all := []setup{
		{protocol: memserver.HTTP2, qps: defaultQPS},
		{protocol: memserver.HTTP1, qps: noLimit},
		{protocol: memserver.HTTP2, qps: noLimit},
		{protocol: memserver.HTTP1, qps: defaultQPS},
	}
	return all[:quickOrFull(2, len(all))]
}

func TestNoWorseThanAStockInformerBehindEachMiddlebox(t *testing.T) {
	t.Parallel()
	cases := map[string][]period{
		"expired": {{lasts: time.Minute}, {lasts: time.Minute, cuts: true, compacts: true}},
		"hangs":   {{lasts: 10 * time.Second}, hang(2 * time.Minute), {lasts: time.Minute, cuts: true}},
	}
	for name, box := range proxies() {
		untilRenewed := cmp.Or(3*box.ResetAfter, 3*box.CloseAfter, 10*time.Minute)
		cases[name] = []period{{box: box, lasts: untilRenewed}, {box: box, lasts: time.Minute, cuts: true}}
	}
	for name, box := range outages() {
		cases[name] = []period{
			{lasts: 10 * time.Second}, {box: box, lasts: time.Minute, cuts: true}, {lasts: time.Minute},
		}
	}
	for name, periods := range cases {
		for _, s := range setups() {
			t.Run(fmt.Sprint(name, " over ", s), func(t *testing.T) {
				t.Parallel()
				compareWithStock(t, s, periods)
			})
		}
	}
}

func TestNoWorseThanAStockInformerBehindRandomMiddleboxes(t *testing.T) {
	t.Parallel()
	for i := range *mixtures {
		seed := *firstSeed + i
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 23)) //nolint:gosec // It is seeded on purpose.
			periods := randomPeriods(random)
			var s setup
			s.protocol = protocols()[random.IntN(2)]
			s.qps = []float32{noLimit, defaultQPS}[random.IntN(2)]
			compareWithStock(t, s, periods)
		})
	}
}

// randomPeriods alternates between proxies and outages, and ends with a minute without either.
func randomPeriods(random *rand.Rand) []period {
	seconds := func(least, most int) time.Duration {
		return time.Duration(least+random.IntN(most-least)) * time.Second
	}
	var periods []period
	for range 4 {
		proxy := period{box: pickFrom(random, proxies())}
		proxy.box.DialTime = pickFrom(random, proxies()).DialTime
		proxy.lasts = seconds(60, 150)
		proxy.cuts = random.IntN(2) == 0
		proxy.compacts = random.IntN(4) == 0
		periods = append(periods, proxy)
		if random.IntN(4) == 0 {
			periods = append(periods, hang(seconds(2, 150)))
		}
		periods = append(periods, period{box: pickFrom(random, outages()), lasts: seconds(2, 90), cuts: true})
	}
	return append(periods, period{lasts: time.Minute})
}

func pickFrom(random *rand.Rand, boxes map[string]middlebox) middlebox {
	names := slices.Sorted(maps.Keys(boxes))
	return boxes[names[random.IntN(len(names))]]
}

// comparedKeys is the number of tenants. Every other one is busy, and changes each second. The rest are quiet.
const comparedKeys = 8

// A comparison has a stock informer beside each of our watches. The informers have a Wire of their own.
type comparison struct {
	*wireFixture
	stockWire *memserver.Wire
	informers map[string]cache.SharedIndexInformer
	tick      int // the value of each busy tenant's object "clock"

	// These count seconds, summed over the tenants.
	stale, stockStale int
	inactive          int // while the stock informer was current
}

// compareWithStock plays the periods. It fails if our watches are stale for longer, or list more often.
func compareWithStock(t *testing.T, s setup, periods []period) {
	onWire(t, s.protocol, s.qps, func(f *wireFixture) {
		c := &comparison{wireFixture: f, informers: map[string]cache.SharedIndexInformer{}}
		f.wire.Put(periods[0].box)
		f.start(comparedKeys)
		c.startStock(s, periods[0].box)
		time.Sleep(5 * time.Second)

		// Both sides' retries are jittered, so either may be the first after a break.
		var breaks, slack int
		for _, p := range periods {
			c.play(p)
			if p.cuts {
				breaks++
				slack += p.headStart() * comparedKeys / 2
			}
		}
		ours := f.wire.Traffic()
		stock := c.stockWire.Traffic()
		f.Logf("our traffic is %+v, and stock's %+v", ours, stock)
		assert.AtMost(f, c.stockStale+slack, c.stale, "seconds stale")
		assert.AtMost(f, 2*slack, c.inactive, "seconds not Active while stock was current")

		// While lists are refused, whoever tries less often is stale for longer afterwards. Our
		// backoff ends at 30 s and stock's at 60, and client-go v0.34 keeps its backoff from one
		// failure to the next. So a watch may list once more for each break, and for each 15 s
		// by which stock's is the staler. Only the busy half of the tenants can show that.
		extraLists := 0
		if slices.ContainsFunc(periods, period.failsLists) {
			extraLists = breaks*comparedKeys + 2*max(c.stockStale-c.stale, 0)/15
		}
		assert.AtMost(f, stock.Lists+extraLists, ours.Lists, "lists")
		c.expectSameObjects()
	})
}

func (c *comparison) startStock(s setup, box middlebox) {
	wire, client := c.connect(c.configMaps.Server, s.protocol, s.qps)
	c.stockWire = wire
	wire.Put(box)
	for _, key := range c.keys {
		c.informers[key] = c.stockInformer(client, key)
		c.runStock(c.informers[key])
	}
}

// stockInformer returns one of client-go's own informers, which has yet to run.
func (f *fixture) stockInformer(client *typedcorev1.CoreV1Client, namespace string) cache.SharedIndexInformer {
	listWatch := listWatchOf(client.ConfigMaps(namespace))
	informer := cache.NewSharedIndexInformer(listWatch, &object{}, resyncPeriod, cache.Indexers{})
	// The default handler sleeps by a clock that all tests share.
	assert.NoError(f, informer.SetWatchErrorHandler(func(*cache.Reflector, error) {}))
	return informer
}

// runStock runs informer until the test ends.
func (f *fixture) runStock(informer cache.SharedIndexInformer) {
	ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), logr.Discard()))
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	f.Cleanup(running.Wait)
	f.Cleanup(cancel)
}

// play puts p in the way of both sides. Each second, it changes the busy tenants and sees who has followed.
func (c *comparison) play(p period) {
	for _, wire := range []*memserver.Wire{c.wire, c.stockWire} {
		wire.Put(p.box)
		if p.cuts {
			wire.Cut()
		}
	}
	if p.compacts {
		c.configMaps.Bump(1)
	}
	for range p.lasts / time.Second {
		c.tick++
		for i := 0; i < comparedKeys; i += 2 {
			c.configMaps.put(c.keys[i]+"/clock", strconv.Itoa(c.tick))
		}
		time.Sleep(time.Second)
		synctest.Wait()
		for i := 0; i < comparedKeys; i += 2 {
			c.countSecond(p, c.keys[i], c.keys[i+1])
		}
	}
	c.Logf("after %+v: stale for %d s, stock for %d s, not Active for %d s", p, c.stale, c.stockStale, c.inactive)
}

// countSecond adds the last second of two tenants to the counts. It takes the quiet tenant's stock informer for
// current if the busy one's is.
func (c *comparison) countSecond(p period, busy, quiet string) {
	if c.read(busy, "clock") != strconv.Itoa(c.tick) {
		c.stale++
	}
	clock, found, _ := c.informers[busy].GetStore().GetByKey(busy + "/clock")
	if !found || valueOf(clock.(*object)) != c.tick {
		c.stockStale++
		return
	}
	// While all watches fail, a key is rightly Degraded, even if a list has just made the informer current.
	if p.box.OnlyWatches {
		return
	}
	for _, key := range []string{busy, quiet} {
		if !c.isActive(key) {
			c.inactive++
		}
	}
}

// expectSameObjects checks that both sides agree, once the informers have had time for their longest backoff.
func (c *comparison) expectSameObjects() {
	c.expectCatchUp(time.Second)
	time.Sleep(time.Minute)
	for key, informer := range c.informers {
		var stock []*object
		for _, obj := range informer.GetStore().List() {
			stock = append(stock, obj.(*object))
		}
		c.expectObjects(c.view, key, describeAll(stock)...)
	}
}
