package informerset_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/lifecycle"
)

// limitNeeds is how long the default rate limit takes to let lists through.
func limitNeeds(lists int) time.Duration {
	return time.Duration(lists-rest.DefaultBurst) * time.Second / time.Duration(defaultQPS)
}

// startRatio starts n keys, and divides the time until all are Active by the
// time that the rate limit needs.
func (f *fleet) startRatio(n int) float64 {
	began, needed := time.Now(), limitNeeds(3*n)
	f.addTenants(n)
	took := f.allActive(n, 2*needed).Sub(began)
	f.noneFailed()
	return float64(took) / float64(needed)
}

func TestARateLimitedStartTakesWhatTheLimitNeeds(t *testing.T) {
	withEachTransport(t, defaultQPS, func(f *fleet) {
		if ratio := f.startRatio(500); ratio > 1.2 {
			f.Errorf("the start took %.2f times what the limit needs", ratio)
		}
	})
}

func BenchmarkRateLimitedStart(b *testing.B) {
	for _, n := range []int{500, 5000} {
		for _, mode := range []string{"traced", "untraced"} {
			b.Run(fmt.Sprint(n, "/", mode), func(b *testing.B) {
				var ratio float64
				for b.Loop() {
					asTest(b, func(t *testing.T) {
						inFleet(t, transportModes()[mode], defaultQPS, func(f *fleet) { ratio = f.startRatio(n) })
					})
				}
				b.ReportMetric(ratio, "x-limit")
			})
		}
	}
}

// asTest runs test once, whatever -count says. A bubble needs a *testing.T.
func asTest(b *testing.B, test func(*testing.T)) {
	var once sync.Once
	all := func(_, _ string) (bool, error) { return true, nil }
	if !testing.RunTests(all, []testing.InternalTest{{Name: b.Name(), F: func(t *testing.T) { once.Do(func() { test(t) }) }}}) {
		b.FailNow()
	}
}

func TestTheProgramsOwnRequestWaitsOnlyForListsInFlight(t *testing.T) {
	withEachTransport(t, defaultQPS, func(f *fleet) {
		f.addTenants(200)
		for range 3 {
			time.Sleep(20 * time.Second)
			began := time.Now()
			_, err := f.client.Pods("own").List(f.Context(), metav1.ListOptions{})
			f.ok(err)
			if waited := time.Since(began); waited > f.fewSeconds() {
				f.Fatalf("the request waited %v", waited)
			}
		}
	})
}

func TestAKeyThatWaitsForItsTurnSaysSoAndStopsAtOnce(t *testing.T) {
	withEachTransport(t, defaultQPS, func(f *fleet) {
		f.addTenants(200)
		time.Sleep(30 * time.Second)
		synctest.Wait()
		var waiting []string
		for status := range f.lc.All() {
			if status.Phase != lifecycle.Active {
				f.says(status.Err, "waiting for its turn")
				waiting = append(waiting, status.Key)
			}
		}
		f.noneFailed()
		f.equal("ready", f.lc.Health().Ready, false)
		began := time.Now()
		for _, key := range waiting[:len(waiting)/2] {
			<-f.source.Remove(key, lifecycle.Deleted)
		}
		f.shutDown()
		f.equal("time to stop", time.Since(began), time.Duration(0))
	})
}

func TestKeysThatGetTheirRightsLateHealUnderARateLimit(t *testing.T) {
	withEachTransport(t, defaultQPS, func(f *fleet) {
		f.api.forbidden = true
		f.addTenants(300)
		time.Sleep(3 * time.Minute)
		f.api.locked(func() { f.api.forbidden = false })
		f.allActive(300, limitNeeds(900)*3/2+30*time.Second)
	})
}

func TestANewKeyGoesBeforeForbiddenOnes(t *testing.T) {
	withEachTransport(t, defaultQPS, func(f *fleet) {
		f.api.forbidden = true
		f.addTenants(200)
		time.Sleep(10 * time.Second)
		f.admitsANewcomer("among-first-attempts", f.fewSeconds())
		time.Sleep(4 * time.Minute)
		f.admitsANewcomer("among-retries", f.fewSeconds())
	})
}

func TestHungListsDoNotHoldUpANewKeyUnderARateLimit(t *testing.T) {
	withEachTransport(t, defaultQPS, func(f *fleet) {
		f.api.hung = true
		f.addTenants(100)
		for i := range 4 {
			time.Sleep(10 * time.Second << i)
			f.admitsANewcomer(fmt.Sprint("newcomer-", i), f.fewSeconds())
		}
	})
}

func TestANewKeyTakesTurnsWithRelistsAndLateKinds(t *testing.T) {
	const n = 100
	for name, flood := range map[string]func(*fleet) (kinds int){
		"relists": func(f *fleet) int {
			f.api.endWatches(expiredEvent)
			return 3
		},
		"late kinds": func(f *fleet) int {
			declareKind[*corev1.Pod](f, "pods", f.client.Pods)
			declareKind[*corev1.ServiceAccount](f, "serviceaccounts", f.client.ServiceAccounts)
			return 5
		},
	} {
		t.Run(name, func(t *testing.T) {
			withEachTransport(t, defaultQPS, func(f *fleet) {
				f.startRatio(n)
				time.Sleep(time.Minute)
				kinds := flood(f)
				time.Sleep(10 * time.Second)
				f.admitsANewcomer("newcomer", f.fewSeconds())
				time.Sleep(limitNeeds(3*n) * 6 / 5)
				f.allActive(n+1, 0)
				f.noneFailed()
				f.eventually("all watches are open", func() bool { return f.api.watching() == kinds*(n+1) })
			})
		})
	}
}

func TestWatchesThatEndTogetherComeBackAFewAtATime(t *testing.T) {
	const n, most = 200, 64
	for name, last := range map[string]string{"expired": expiredEvent, "cut": ""} {
		t.Run(name, func(t *testing.T) {
			withEachTransport(t, noLimit, func(f *fleet) {
				f.api.latency = 500 * time.Millisecond
				f.addTenants(n)
				f.allActive(n, time.Minute)
				time.Sleep(time.Minute)
				f.api.locked(func() { f.api.lists, f.api.requests = gauge{}, gauge{} })
				f.api.endWatches(last)
				time.Sleep(time.Minute)
				f.allActive(n, 0)
				f.equal("open watches", f.api.watching(), 3*n)
				f.api.locked(func() {
					// The watch that follows a list may overlap with the next list.
					if lists, all := f.api.lists.peak, f.api.requests.peak; lists > most || all > most+lists {
						f.Errorf("%d lists were in flight at once, and %d requests of any sort", lists, all)
					}
				})
			})
		})
	}
}
