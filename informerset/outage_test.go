package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

func TestWatchesResumeAfterAnOutageWithAFewChecksAndDials(t *testing.T) {
	t.Parallel()
	const watches = 200
	for _, name := range []string{"refused", "accepted and closed", "429"} {
		for _, qps := range []float32{noLimit, defaultQPS} {
			t.Run(fmt.Sprintf("%s at %v QPS", name, qps), func(t *testing.T) {
				onWire(t, memserver.HTTP2, qps, func(f *wireFixture) {
					f.boot(watches)
					f.outage(outages()[name], time.Minute)
					f.wire.Traffic()
					f.wire.Put(middlebox{DialTime: 20 * time.Millisecond})
					f.expectCatchUp(5 * time.Second)
					time.Sleep(time.Minute)
					traffic := f.wire.Traffic()
					assert.Equal(f, 0, traffic.Lists, "lists")
					assert.AtMost(f, 2, traffic.Checks, "checks")
					assert.AtMost(f, 16, traffic.Dials, "dials")
				})
			})
		}
	}
}

func TestRefusedWatchesLeaveTheRateLimitToTheProgram(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"429", "accepted and closed", "502"} {
		t.Run(name, func(t *testing.T) {
			onWire(t, memserver.HTTP2, defaultQPS, func(f *wireFixture) {
				f.boot(quickOrFull(120, 900))
				f.outage(outages()[name], time.Minute)
				assert.AtMost(f, 5*time.Second, f.timeOwnRequest().Truncate(time.Second), "the program's wait")
				f.expectCatchUp(15 * time.Second)
			})
		})
	}
}

func TestAnOutageThatDoesNotChangeIsNoEvent(t *testing.T) {
	t.Parallel()
	for name, box := range outages() {
		t.Run(name, func(t *testing.T) {
			withEachProtocol(t, defaultQPS, func(f *wireFixture) {
				f.boot(quickOrFull(3, 10))
				f.beginOutage(box)
				time.Sleep(3 * time.Minute)
				f.expectPhase("tenant-0", lifecycle.Degraded)
				events := f.countStatusChanges()
				time.Sleep(10 * time.Minute)
				assert.Equal(f, 0, events.Load(), "changes of status")
			})
		})
	}
}

func TestWatchesThatBreakTogetherRetryApart(t *testing.T) {
	withEachFeedThatHas(t, perNamespace, func(f *fixture) {
		keys := quickOrFull(200, 500)
		f.watch(f.configMaps, feedOptions{})
		source := f.runWithSource()
		source.addAll(tenantKeys(keys))
		source.Synced()
		assert.NoError(f, f.lc.WaitSettled(f.Context()))
		time.Sleep(time.Minute)

		// Each watch is renewed at once, and refused. Only the requests after that are retries.
		f.configMaps.Fail(errThrottled)
		synctest.Wait()
		f.configMaps.Requests()
		began := time.Now()
		retries := 0
		for retries < keys {
			time.Sleep(10 * time.Millisecond)
			synctest.Wait()
			requests := f.configMaps.Requests()
			latest := requests["list"] + requests["watch"]
			retries += latest
			if latest > keys/4 || time.Since(began) > 5*time.Second {
				f.Fatalf("%d retries in the 10 ms up to %v, and %d in all", latest, time.Since(began), retries)
			}
		}
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		f.watch(f.configMaps, feedOptions{})
		f.run()
		f.add("a")
		time.Sleep(time.Minute)
		f.configMaps.Fail(apierrors.NewTooManyRequests("slow down", 20))
		f.expectPhaseWithin(5*time.Second, "a", lifecycle.Degraded, "slow down")
		f.configMaps.Heal()
		before := len(f.configMaps.allRequests())
		time.Sleep(19 * time.Second)
		assert.Equal(f, 0, len(f.configMaps.allRequests())-before, "requests that came too soon")
		f.expectPhaseWithin(10*time.Second, "a", lifecycle.Active)
	})
}

func TestAWatchThatIsStuckOnAnEventListsAgain(t *testing.T) {
	for name, event := range map[string]string{
		"undecodable": `{"type":"MODIFIED","object":{"apiVersion":"v1","kind":"ConfigMap","data":7}}`,
		"500":         `{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","code":500}}`,
	} {
		for _, after := range []time.Duration{time.Millisecond, 1500 * time.Millisecond, 30 * time.Second} {
			t.Run(fmt.Sprint(name, " after ", after), func(t *testing.T) {
				onWire(t, memserver.HTTP2, noLimit, func(f *wireFixture) {
					f.intercept(noLimit, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
						if req.URL.Query().Get("resourceVersion") != "1" {
							return next.RoundTrip(req)
						}
						time.Sleep(after)
						return answer(http.StatusOK, event)
					})
					f.start(1)
					synctest.Wait()
					f.expectCatchUp(2*after + 5*time.Second)
				})
			})
		}
	}
}

func TestASilentWatchIsReplacedAndCutOnesNeverLookHealthy(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.useSetAlone()
		var isCut atomic.Bool
		f.configMaps.onList = func(req request) (*objectList, error) {
			time.Sleep(time.Second)
			if isCut.Load() {
				return nil, errors.New("EOF")
			}
			return req.list()
		}
		f.configMaps.onWatch = func(request) (watch.Interface, error) {
			if isCut.Load() {
				// client-go retries a cut connection for this long, and then returns an empty watch.
				time.Sleep(10 * time.Second)
				return watch.NewEmptyWatch(), nil
			}
			return watch.NewFake(), nil
		}
		f.watch(f.configMaps, feedOptions{})
		assert.NoError(f, f.set.Add(f.Context(), "a"))

		isCut.Store(true)
		time.Sleep(11*time.Minute + 6*time.Second)
		for range 100 {
			f.expectPhase("a", lifecycle.Degraded)
			time.Sleep(200 * time.Millisecond)
		}
	})
}

func TestAServerThatHangsAgainIsReportedAgain(t *testing.T) {
	withEachProtocol(t, noLimit, func(f *wireFixture) {
		f.boot(1)
		for range 2 {
			f.beginOutage(middlebox{Hang: true})
			f.expectPhaseWithin(10*time.Second, "tenant-0", lifecycle.Degraded, "no answer")
			time.Sleep(20 * time.Second)
			f.wire.Put(middlebox{})
			f.expectCatchUp(30 * time.Second)
			time.Sleep(time.Minute)
		}
	})
}

func TestAServerThatHangsBetweenAListAndItsWatchIsReported(t *testing.T) {
	onWire(t, memserver.HTTP2, noLimit, func(f *wireFixture) {
		hang := sync.OnceFunc(func() { f.wire.Put(middlebox{Hang: true}) })
		f.intercept(noLimit, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.URL.Query().Has("watch") {
				hang()
			}
			return next.RoundTrip(req)
		})
		f.start(1)
		time.Sleep(40 * time.Second)
		for range 10 {
			f.expectPhase("tenant-0", lifecycle.Degraded)
			time.Sleep(time.Minute)
		}
		f.wire.Put(middlebox{})
		f.expectCatchUp(30 * time.Second)
	})
}

func TestAListThatNeverAnswersHoldsUpReadinessForOneAttempt(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.lc = lifecycle.New[string](lifecycle.Options{StartTimeout: time.Minute})
		f.configMaps.Hold("hung")
		f.watch(f.configMaps, feedOptions{})
		source := f.runWithSource()
		source.Add("a", "")
		source.Add("hung", "")
		source.Synced()
		assert.ErrorIs(f, f.lc.WaitReady(f.shortContext()), context.DeadlineExceeded)
		time.Sleep(time.Minute)
		assert.NoError(f, f.lc.WaitReady(f.shortContext()))
		status, _ := f.lc.Status("hung")
		assert.Equal(f, 1, status.Failures, "failures")
	})
}

func TestAStartThatTimesOutSaysWhichKindHadNoAnswer(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.configMaps.Hold("")
		f.watch(f.configMaps, feedOptions{})
		f.run()
		assert.ErrorContains(f, f.lc.Add(f.Context(), "a"), "configmaps", "no answer")
	})
}

func TestStatusNamesARequestThatCannotBeCancelled(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.useSetAlone()
		f.configMaps.Intercept(func(context.Context, memserver.Request) error {
			// An exec plugin ignores the request's context too.
			time.Sleep(40 * time.Second)
			return nil
		})
		f.watch(f.configMaps, feedOptions{})
		for _, call := range []func(context.Context, string) error{f.set.Add, f.set.Remove} {
			ctx, cancel := context.WithTimeout(f.Context(), 10*time.Second)
			assert.ErrorContains(f, call(ctx, "a"), "credential plugin")
			cancel()
		}
	})
}
