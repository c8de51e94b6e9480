package informerset_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

// kindsPerKey is how many kinds withThreeKinds declares.
const kindsPerKey = 3

// withEachTransport runs withThreeKinds with a transport that calls the httptrace hooks, and one that does not.
func withEachTransport(t *testing.T, qps float32, test func(*wireFixture, *phaseLog)) {
	for _, protocol := range []memserver.Protocol{memserver.Direct, memserver.Untraced} {
		t.Run(string(protocol), func(t *testing.T) { withThreeKinds(t, protocol, qps, test) })
	}
}

// withThreeKinds runs test with a Set that watches three kinds through one client, behind nearbyServer.
func withThreeKinds(t *testing.T, protocol memserver.Protocol, qps float32, test func(*wireFixture, *phaseLog)) {
	onWire(t, protocol, qps, func(f *wireFixture) {
		f.wire.Put(nearbyServer())
		f.view = f.watch(f.configMaps, feedOptions{})
		watchKind[*corev1.Secret](f, "secrets", f.client.Secrets)
		watchKind[*corev1.Service](f, "services", f.client.Services)
		phases := &phaseLog{t: f.T, active: map[string]bool{}}
		f.lc.Observe(phases.observe)
		test(f, phases)
	})
}

// nearbyServer returns a middlebox that only takes a little time. It sends no bookmarks, which would be most
// of these tests' work.
func nearbyServer() middlebox { return middlebox{Latency: 5 * time.Millisecond, NoBookmarks: true} }

// forbidTenants is nearbyServer, except that it forbids the namespaces of tenantKeys.
func forbidTenants() middlebox {
	box := nearbyServer()
	box.Status = http.StatusForbidden
	box.OnlyPrefix = "tenant-"
	return box
}

func watchKind[T metav1.Object, L runtime.Object, C informerset.Client[L]](
	f *wireFixture, resource string, clientFor func(string) C,
) {
	_, err := informerset.Watch(f.set, resource, informerset.Reflector(clientFor, informerset.FeedOptions[T]{}))
	assert.NoError(f, err)
}

// A phaseLog observes a Lifecycle, so that a test need not poll the status of thousands of keys.
type phaseLog struct {
	t *testing.T

	mu         sync.Mutex
	active     map[string]bool
	lastActive time.Time // when the latest key became Active
	failure    error     // the first of any key
}

func (l *phaseLog) observe(e lifecycle.Event[string]) {
	if e.Subscriber != "" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	hasFailed := e.New.Phase == lifecycle.Failed || e.New.Failures > 0
	if hasFailed && l.failure == nil {
		l.failure = fmt.Errorf("%s has failed: %w", e.Key, e.New.Err)
	}
	if e.New.Phase != lifecycle.Active {
		delete(l.active, e.Key)
	} else if !l.active[e.Key] {
		l.active[e.Key] = true
		l.lastActive = e.New.Since
	}
}

// expectActive checks that n keys are Active within limit, and returns when the last became so.
func (l *phaseLog) expectActive(n int, limit time.Duration) (last time.Time) {
	l.t.Helper()
	var active int
	areActive := func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		active = len(l.active)
		last = l.lastActive
		return active == n
	}
	if !holdsWithin(limit, areActive) {
		l.t.Fatalf("%d of %d keys are Active after %v", active, n, limit)
	}
	return last
}

// expectNoFailure checks that no key has failed so far.
func (l *phaseLog) expectNoFailure() {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	assert.NoError(l.t, l.failure)
}

// longestWait returns the time that a request needs to get past the Set's lists in the client's rate limiter.
// There are more of those if the transport does not say when it sends one.
func longestWait(f *wireFixture) time.Duration {
	if f.protocol == memserver.Untraced {
		return 10 * time.Second
	}
	return 3 * time.Second
}

// expectPromptStart desires a new key, and checks that it does not wait for the other keys.
func expectPromptStart(f *wireFixture, key string) {
	f.Helper()
	f.source.Add(key, "")
	f.expectPhaseWithin(longestWait(f), key, lifecycle.Active)
}

// timeStart starts n keys, and divides the time until all are Active by the time that the rate limit needs.
func timeStart(f *wireFixture, phases *phaseLog, n int) (ratio float64) {
	began := time.Now()
	needed := limitNeeds(kindsPerKey * n)
	f.start(n)
	took := phases.expectActive(n, 2*needed).Sub(began)
	phases.expectNoFailure()
	return float64(took) / float64(needed)
}

func TestARateLimitedStartTakesWhatTheLimitNeeds(t *testing.T) {
	t.Parallel()
	withEachTransport(t, defaultQPS, func(f *wireFixture, phases *phaseLog) {
		ratio := timeStart(f, phases, quickOrFull(250, 500))
		assert.AtMost(f, 1.2, ratio, "the start's time, divided by what the limit needs")
	})
}

func TestTheProgramsOwnRequestWaitsOnlyForListsInFlight(t *testing.T) {
	t.Parallel()
	withEachTransport(t, defaultQPS, func(f *wireFixture, _ *phaseLog) {
		f.start(200)
		for range 3 {
			time.Sleep(20 * time.Second)
			assert.AtMost(f, longestWait(f), f.timeOwnRequest(), "the program's wait")
		}
	})
}

func TestAKeyThatWaitsForItsTurnSaysSoAndStopsAtOnce(t *testing.T) {
	t.Parallel()
	withEachTransport(t, defaultQPS, func(f *wireFixture, phases *phaseLog) {
		f.start(200)
		time.Sleep(30 * time.Second)
		synctest.Wait()
		var waiting []string
		for status := range f.lc.All() {
			if status.Phase != lifecycle.Active {
				assert.ErrorContains(f, status.Err, "waiting for its turn")
				waiting = append(waiting, status.Key)
			}
		}
		phases.expectNoFailure()
		assert.Equal(f, false, f.lc.Health().Ready, "ready")

		began := time.Now()
		for _, key := range waiting[:len(waiting)/2] {
			<-f.source.Remove(key, lifecycle.Deleted)
		}
		f.shutDown()
		assert.Equal(f, 0, time.Since(began), "time to stop")
	})
}

func TestKeysThatGetTheirRightsLateHealUnderARateLimit(t *testing.T) {
	t.Parallel()
	withEachTransport(t, defaultQPS, func(f *wireFixture, phases *phaseLog) {
		n := quickOrFull(100, 300)
		f.wire.Put(forbidTenants())
		f.start(n)
		time.Sleep(3 * time.Minute)
		f.wire.Put(nearbyServer())
		phases.expectActive(n, limitNeeds(kindsPerKey*n)*3/2+30*time.Second)
	})
}

func TestANewKeyGoesBeforeForbiddenOnes(t *testing.T) {
	t.Parallel()
	withEachTransport(t, defaultQPS, func(f *wireFixture, _ *phaseLog) {
		f.wire.Put(forbidTenants())
		f.start(quickOrFull(100, 200))
		time.Sleep(10 * time.Second)
		expectPromptStart(f, "among-first-attempts")
		time.Sleep(4 * time.Minute)
		expectPromptStart(f, "among-retries")
	})
}

func TestHungListsDoNotHoldUpANewKeyUnderARateLimit(t *testing.T) {
	t.Parallel()
	withEachTransport(t, defaultQPS, func(f *wireFixture, _ *phaseLog) {
		box := nearbyServer()
		box.Hang = true
		box.OnlyPrefix = "tenant-"
		f.wire.Put(box)
		f.start(100)
		for i := range 4 {
			time.Sleep(10 * time.Second << i)
			expectPromptStart(f, fmt.Sprint("newcomer-", i))
		}
	})
}

func TestANewKeyTakesTurnsWithRelistsAndLateKinds(t *testing.T) {
	t.Parallel()
	n := quickOrFull(50, 100)
	for name, causeLists := range map[string]func(*wireFixture) (kinds int){
		"relists": func(f *wireFixture) int {
			f.configMaps.Bump(1)
			return kindsPerKey
		},
		"late kinds": func(f *wireFixture) int {
			watchKind[*corev1.Pod](f, "pods", f.client.Pods)
			watchKind[*corev1.ServiceAccount](f, "serviceaccounts", f.client.ServiceAccounts)
			return kindsPerKey + 2
		},
	} {
		t.Run(name, func(t *testing.T) {
			withEachTransport(t, defaultQPS, func(f *wireFixture, phases *phaseLog) {
				timeStart(f, phases, n)
				time.Sleep(time.Minute)
				kinds := causeLists(f)
				time.Sleep(10 * time.Second)
				expectPromptStart(f, "newcomer")
				time.Sleep(limitNeeds(kindsPerKey*n) * 6 / 5)
				phases.expectActive(n+1, 0)
				phases.expectNoFailure()
				f.eventually("all watches are open", func() bool { return f.wire.Watching() == kinds*(n+1) })
			})
		})
	}
}

func TestWatchesThatEndTogetherComeBackAFewAtATime(t *testing.T) {
	t.Parallel()
	const most = 64
	n := quickOrFull(60, 200)
	for name, endWatches := range map[string]func(*wireFixture){
		"expired": func(f *wireFixture) { f.configMaps.Bump(1) },
		"cut":     func(f *wireFixture) { f.wire.Cut() },
	} {
		t.Run(name, func(t *testing.T) {
			withEachTransport(t, noLimit, func(f *wireFixture, phases *phaseLog) {
				f.wire.Put(middlebox{Latency: 500 * time.Millisecond, NoBookmarks: true})
				f.start(n)
				phases.expectActive(n, time.Minute)
				time.Sleep(time.Minute)
				f.wire.Traffic()
				endWatches(f)
				time.Sleep(time.Minute)
				phases.expectActive(n, 0)
				assert.Equal(f, kindsPerKey*n, f.wire.Watching(), "open watches")

				traffic := f.wire.Traffic()
				assert.AtMost(f, most, traffic.PeakLists, "lists in flight at once")
				// The watch that follows a list may overlap with the next list.
				assert.AtMost(f, most+traffic.PeakLists, traffic.PeakRequests, "requests in flight at once")
			})
		})
	}
}

func TestAKeyThatFlapsDoesNotHoldUpABoot(t *testing.T) {
	t.Parallel()
	withEachTransport(t, defaultQPS, func(f *wireFixture, phases *phaseLog) {
		const n = 100
		f.start(n)
		deadline := time.Now().Add(limitNeeds(kindsPerKey*n) * 7 / 4)
		for time.Now().Before(deadline) {
			f.source.Add("flapping", "")
			time.Sleep(900 * time.Millisecond)
			<-f.source.Remove("flapping", lifecycle.Deselected)
		}
		phases.expectActive(n, 0)
		phases.expectNoFailure()
	})
}

func TestKeysStartBehindALongQueueOfTheProgramsOwnRequests(t *testing.T) {
	onWire(t, memserver.HTTP2, defaultQPS, func(f *wireFixture) {
		var own sync.WaitGroup
		defer own.Wait()
		for range 1000 {
			own.Go(func() { _ = f.client.RESTClient().GetRateLimiter().Wait(f.Context()) })
		}
		synctest.Wait()
		f.start(5)
		f.expectCatchUp(limitNeeds(1000) + 5*time.Second)
		status, _ := f.lc.Status("tenant-0")
		assert.Equal(f, 0, status.Failures, "failures")
	})
}

func TestAFeedOfYourOwnBehindAVeryLowRateLimitFailsNoStart(t *testing.T) {
	withReflector(t, func(f *fixture) {
		const n = 400
		limiter := flowcontrol.NewTokenBucketRateLimiter(0.5, 1)
		var calls atomic.Int32
		f.watchFeed(informerset.FromFunc(func(ctx context.Context, _ string, _ informerset.Sink) error {
			calls.Add(1)
			return limiter.Wait(ctx)
		}, feedOptions{}))
		source := f.runWithSource()
		source.addAll(tenantKeys(n))
		time.Sleep(n * 2 * time.Second)
		for status := range f.lc.All() {
			f.expectPhase(status.Key, lifecycle.Active)
		}
		assert.Equal(f, n, calls.Load(), "calls")
	})
}

func TestPagesCostFewTokensOfARateLimit(t *testing.T) {
	featuretesting.SetFeatureDuringTest(t, features.WatchListClient, false)
	fill := func(f *wireFixture, tenants, objects int) {
		for i := range tenants * objects {
			f.configMaps.put(fmt.Sprintf("tenant-%d/object-%d", i%tenants, i), "1")
		}
	}
	t.Run("a few more objects than a first page", func(t *testing.T) {
		onWire(t, memserver.HTTP2, defaultQPS, func(f *wireFixture) {
			fill(f, 100, 30)
			f.start(100)
			f.expectCatchUp(limitNeeds(100) * 6 / 5)
		})
	})
	t.Run("one large object", func(t *testing.T) {
		onWire(t, memserver.HTTP2, defaultQPS, func(f *wireFixture) {
			fill(f, 1, 2000)
			f.configMaps.Put(withData("tenant-0/large", strings.Repeat("x", mebibyte)))
			f.start(1)
			f.expectCatchUp(time.Second)
		})
	})
}
