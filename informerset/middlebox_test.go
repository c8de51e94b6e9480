package informerset_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttransport "k8s.io/client-go/transport"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

func TestWatchesConnectQuicklyOverSlowDialsAndMakeNoStorm(t *testing.T) {
	const watches = 600
	mostDials := map[memserver.Protocol]int{memserver.HTTP1: 2 * watches, memserver.HTTP2: 8 + 2*watches/100}
	for _, protocol := range protocols() {
		t.Run(string(protocol), func(t *testing.T) {
			onWire(t, protocol, noLimit, func(w *wired) {
				w.wire.Put(middlebox{DialTime: 150 * time.Millisecond})
				w.start(watches)
				w.catchesUp(5 * time.Second)
				w.atMost("dials at boot", w.wire.Traffic().Dials, mostDials[protocol])
				time.Sleep(time.Minute)
				w.wire.Cut()
				w.catchesUp(5 * time.Second)
				traffic := w.wire.Traffic()
				w.atMost("dials after a cut", traffic.Dials, mostDials[protocol])
				w.equal("lists", traffic.Lists, 0)
			})
		})
	}
}

func TestWatchesResumeAfterAnOutageWithAFewChecksAndDials(t *testing.T) {
	const watches = 200
	for _, name := range []string{"refused", "accepted and closed", "429"} {
		for _, qps := range []float32{noLimit, defaultQPS} {
			t.Run(fmt.Sprintf("%s at %v QPS", name, qps), func(t *testing.T) {
				onWire(t, memserver.HTTP2, qps, func(w *wired) {
					w.boot(watches)
					w.outage(outages()[name], time.Minute)
					w.wire.Traffic()
					w.wire.Put(middlebox{DialTime: 20 * time.Millisecond})
					w.catchesUp(5 * time.Second)
					time.Sleep(time.Minute)
					traffic := w.wire.Traffic()
					w.equal("lists", traffic.Lists, 0)
					w.atMost("checks", traffic.Checks, 2)
					w.atMost("dials", traffic.Dials, 16)
				})
			})
		}
	}
}

// countEvents counts the changes of status from now on.
func (w *world) countEvents() *atomic.Int32 {
	synctest.Wait()
	var events atomic.Int32
	stop := w.lc.Observe(func(e lifecycle.Event[string]) {
		events.Add(1)
		w.Logf("%s is %v (%v), after %v (%v)", e.Key, e.New.Phase, e.New.Err, e.Old.Phase, e.Old.Err)
	})
	w.Cleanup(stop)
	return &events
}

func TestStatusDoesNotChangeBehindAProxyThatDoesNoHarm(t *testing.T) {
	for name, box := range proxies() {
		t.Run(name, func(t *testing.T) {
			withEachProtocol(t, defaultQPS, func(w *wired) {
				w.wire.Put(box)
				w.boot(20)
				events := w.countEvents()
				time.Sleep(30 * time.Minute)
				w.catchesUp(time.Second)
				w.equal("changes of status", events.Load(), int32(0))
				w.equal("lists", w.wire.Traffic().Lists, 0)
			})
		})
	}
}

func TestAServerThatHangsIsNotTakenForAProxyThatHoldsHeaders(t *testing.T) {
	withEachProtocol(t, noLimit, func(w *wired) {
		w.boot(3)
		w.wire.Put(middlebox{Hang: true})
		w.wire.Cut()
		w.reachesWithin(7*time.Second, "tenant-0", lifecycle.Degraded, "no answer")
		events := w.countEvents()
		time.Sleep(time.Minute)
		w.atMost("changes of status", int(events.Load()), 4)
		w.wire.Put(middlebox{})
		w.catchesUp(30 * time.Second)
	})
}

func TestRefusedWatchesLeaveTheRateLimitToTheProgram(t *testing.T) {
	for _, name := range []string{"429", "accepted and closed", "502"} {
		t.Run(name, func(t *testing.T) {
			onWire(t, memserver.HTTP2, defaultQPS, func(w *wired) {
				w.boot(900)
				w.outage(outages()[name], time.Minute)
				began := time.Now()
				_, err := w.client.ConfigMaps("own").List(w.Context(), metav1.ListOptions{})
				w.ok(err)
				w.atMost("seconds that the program waited", int(time.Since(began).Seconds()), 5)
				w.catchesUp(15 * time.Second)
			})
		})
	}
}

func TestAnOutageThatDoesNotChangeIsNoEvent(t *testing.T) {
	for name, box := range outages() {
		t.Run(name, func(t *testing.T) {
			withEachProtocol(t, defaultQPS, func(w *wired) {
				w.boot(10)
				w.wire.Put(box)
				w.wire.Cut()
				time.Sleep(3 * time.Minute)
				w.isNow("tenant-0", lifecycle.Degraded)
				events := w.countEvents()
				time.Sleep(10 * time.Minute)
				w.equal("changes of status", events.Load(), int32(0))
			})
		})
	}
}

func TestATransformThatClearsTheVersionCausesNoRelist(t *testing.T) {
	onWire(t, memserver.HTTP2, noLimit, func(w *wired) {
		w.declare(informerset.Reflector(w.client.ConfigMaps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
			raw.(*object).ResourceVersion = ""
			return raw.(*object), nil
		}}))
		w.wire.Put(middlebox{CloseAfter: 20 * time.Second})
		w.boot(1)
		for range 5 {
			w.catchesUp(time.Second)
			time.Sleep(30 * time.Second)
		}
		w.equal("lists", w.wire.Traffic().Lists, 0)
	})
}

func TestWarningsAndVerboseLinesReachTheLog(t *testing.T) {
	withEachWiredFeed(t, func(w *wired) {
		log := &recorder{}
		w.clientLog = funcr.New(func(_, line string) { log.note(line) }, funcr.Options{Verbosity: 6})
		// A client that is made while klog has -v=6 gets this wrapper from client-go.
		config := w.wire.Config(noLimit)
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return clienttransport.NewDebuggingRoundTripper(next, clienttransport.DebugByContext)
		})
		w.client = typedcorev1.NewForConfigOrDie(config)
		w.wire.Put(middlebox{Warning: "this kind is deprecated"})
		w.boot(1)
		w.outage(outages()["429"], 3*time.Second)
		lines := strings.Join(log.take(), "\n")
		for _, want := range []string{"this kind is deprecated", "Got a Retry-After response", `"status"="200 OK"`} {
			if !strings.Contains(lines, want) {
				w.Errorf("the log lacks %q:\n%s", want, lines)
			}
		}
	})
}

func TestATimeoutThatAStartDerivesFiresWhileItWaitsForItsTurn(t *testing.T) {
	onWire(t, memserver.HTTP2, 0.1, func(w *wired) {
		w.declare(informerset.Reflector(w.client.ConfigMaps, feedOptions{}))
		var timedOut, otherwise atomic.Int32
		w.ok(w.lc.Register("own", lifecycle.StartFunc[string](func(ctx context.Context, s *scope) error {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
			defer cancel()
			began := time.Now()
			err := w.set.Start(ctx, s)
			if err != nil && time.Since(began) == 5*time.Minute {
				timedOut.Add(1)
			} else if err != nil {
				otherwise.Add(1)
			}
			return lifecycle.Permanent(err)
		})))
		source := &manualSource{}
		w.runWith(source)
		for i := range 100 {
			source.Add(fmt.Sprint("tenant-", i), "")
		}
		time.Sleep(6 * time.Minute)
		w.equal("starts that failed in another way", otherwise.Load(), int32(0))
		w.atMost("starts that did not time out", 100-int(timedOut.Load()), 42) // the burst, and one each 10 s
	})
}

func TestAServerThatHangsAgainIsReportedAgain(t *testing.T) {
	withEachProtocol(t, noLimit, func(w *wired) {
		w.boot(1)
		for range 2 {
			w.wire.Put(middlebox{Hang: true})
			w.wire.Cut()
			w.reachesWithin(10*time.Second, "tenant-0", lifecycle.Degraded, "no answer")
			time.Sleep(20 * time.Second)
			w.wire.Put(middlebox{})
			w.catchesUp(30 * time.Second)
			time.Sleep(time.Minute)
		}
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// intercept gives w a client whose requests go to f, which may pass them to next.
func (w *wired) intercept(qps float32, f func(req *http.Request, next http.RoundTripper) (*http.Response, error)) {
	config := w.wire.Config(qps)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) { return f(req, next) })
	})
	w.client = typedcorev1.NewForConfigOrDie(config)
}

func answer(code int, body string) (*http.Response, error) {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func TestAWatchThatIsStuckOnAnEventListsAgain(t *testing.T) {
	for name, event := range map[string]string{
		"undecodable": `{"type":"MODIFIED","object":{"apiVersion":"v1","kind":"ConfigMap","data":7}}`,
		"500":         `{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","code":500}}`,
	} {
		for _, after := range []time.Duration{time.Millisecond, 1500 * time.Millisecond, 30 * time.Second} {
			t.Run(fmt.Sprint(name, " after ", after), func(t *testing.T) {
				onWire(t, memserver.HTTP2, noLimit, func(w *wired) {
					w.intercept(noLimit, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
						if req.URL.Query().Get("resourceVersion") != "1" {
							return next.RoundTrip(req)
						}
						time.Sleep(after)
						return answer(http.StatusOK, event)
					})
					w.start(1)
					synctest.Wait()
					w.catchesUp(2*after + 5*time.Second)
				})
			})
		}
	}
}

func TestAWatchsFirstTryHasNoDeadlineHoweverLongItsCredentialsTake(t *testing.T) {
	onWire(t, memserver.HTTP2, defaultQPS, func(w *wired) {
		w.intercept(defaultQPS, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			time.Sleep(2 * time.Second)
			if _, has := req.Context().Deadline(); has {
				w.Error("the request has a deadline")
			}
			return next.RoundTrip(req)
		})
		w.boot(1)
	})
}

func TestKeysStartBehindALongQueueOfTheProgramsOwnRequests(t *testing.T) {
	onWire(t, memserver.HTTP2, defaultQPS, func(w *wired) {
		var own sync.WaitGroup
		defer own.Wait()
		for range 1000 {
			own.Go(func() { _ = w.client.RESTClient().GetRateLimiter().Wait(w.Context()) })
		}
		synctest.Wait()
		w.start(5)
		w.catchesUp(limitNeeds(1000) + 5*time.Second)
		status, _ := w.lc.Status("tenant-0")
		w.equal("failures", status.Failures, 0)
	})
}

func TestAServerThatHangsBetweenAListAndItsWatchIsReported(t *testing.T) {
	onWire(t, memserver.HTTP2, noLimit, func(w *wired) {
		hang := sync.OnceFunc(func() { w.wire.Put(middlebox{Hang: true}) })
		w.intercept(noLimit, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.URL.Query().Has("watch") {
				hang()
			}
			return next.RoundTrip(req)
		})
		w.start(1)
		time.Sleep(40 * time.Second)
		for range 10 {
			w.isNow("tenant-0", lifecycle.Degraded)
			time.Sleep(time.Minute)
		}
		w.wire.Put(middlebox{})
		w.catchesUp(30 * time.Second)
	})
}
