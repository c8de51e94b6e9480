package informerset_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/runtime"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttransport "k8s.io/client-go/transport"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

func TestWatchesConnectQuicklyOverSlowDialsAndMakeNoStorm(t *testing.T) {
	t.Parallel()
	watches := quickOrFull(250, 600)
	mostDials := map[memserver.Protocol]int{memserver.HTTP1: 2 * watches, memserver.HTTP2: 8 + 2*watches/100}
	for _, protocol := range protocols() {
		t.Run(string(protocol), func(t *testing.T) {
			onWire(t, protocol, noLimit, func(f *wireFixture) {
				f.wire.Put(middlebox{DialTime: 150 * time.Millisecond})
				f.start(watches)
				f.expectCatchUp(5 * time.Second)
				assert.AtMost(f, mostDials[protocol], f.wire.Traffic().Dials, "dials at boot")
				time.Sleep(time.Minute)
				f.wire.Cut()
				f.expectCatchUp(5 * time.Second)
				traffic := f.wire.Traffic()
				assert.AtMost(f, mostDials[protocol], traffic.Dials, "dials after a cut")
				assert.Equal(f, 0, traffic.Lists, "lists")
			})
		})
	}
}

func TestStatusDoesNotChangeBehindAProxyThatDoesNoHarm(t *testing.T) {
	t.Parallel()
	for name, box := range proxies() {
		t.Run(name, func(t *testing.T) {
			withEachProtocol(t, defaultQPS, func(f *wireFixture) {
				f.wire.Put(box)
				f.boot(quickOrFull(12, 20))
				events := f.countStatusChanges()
				time.Sleep(quickOrFull(12*time.Minute, 30*time.Minute))
				f.expectCatchUp(time.Second)
				assert.Equal(f, 0, events.Load(), "changes of status")
				assert.Equal(f, 0, f.wire.Traffic().Lists, "lists")
			})
		})
	}
}

func TestAServerThatHangsIsNotTakenForAProxyThatHoldsHeaders(t *testing.T) {
	withEachProtocol(t, noLimit, func(f *wireFixture) {
		f.boot(3)
		f.beginOutage(middlebox{Hang: true})
		f.expectPhaseWithin(7*time.Second, "tenant-0", lifecycle.Degraded, "no answer")
		events := f.countStatusChanges()
		time.Sleep(time.Minute)
		assert.AtMost(f, 4, int(events.Load()), "changes of status")
		f.wire.Put(middlebox{})
		f.expectCatchUp(30 * time.Second)
	})
}

func TestATransformThatClearsTheVersionCausesNoRelist(t *testing.T) {
	onWire(t, memserver.HTTP2, noLimit, func(f *wireFixture) {
		f.view = f.watch(f.configMaps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
			raw.(*object).ResourceVersion = ""
			return raw.(*object), nil
		}})
		f.wire.Put(middlebox{CloseAfter: 20 * time.Second})
		f.boot(1)
		for range 5 {
			f.expectCatchUp(time.Second)
			time.Sleep(30 * time.Second)
		}
		assert.Equal(f, 0, f.wire.Traffic().Lists, "lists")
	})
}

func TestWarningsAndVerboseLinesReachTheLog(t *testing.T) {
	withEachFeedOnWire(t, func(f *wireFixture) {
		log := &recorder{}
		f.clientLog = funcr.New(func(_, line string) { log.note(line) }, funcr.Options{Verbosity: 6})
		// A client that is made while klog has -v=6 gets this wrapper from client-go.
		config := f.wire.Config(noLimit)
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return clienttransport.NewDebuggingRoundTripper(next, clienttransport.DebugByContext)
		})
		f.client = typedcorev1.NewForConfigOrDie(config)
		f.wire.Put(middlebox{Warning: "this kind is deprecated"})
		f.boot(1)
		f.outage(outages()["429"], 3*time.Second)
		lines := strings.Join(log.take(), "\n")
		for _, want := range []string{"this kind is deprecated", "Got a Retry-After response", `"status"="200 OK"`} {
			if !strings.Contains(lines, want) {
				f.Errorf("the log lacks %q:\n%s", want, lines)
			}
		}
	})
}

func TestAWatchsFirstTryHasNoDeadlineHoweverLongItsCredentialsTake(t *testing.T) {
	onWire(t, memserver.HTTP2, defaultQPS, func(f *wireFixture) {
		f.intercept(defaultQPS, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			time.Sleep(2 * time.Second)
			if _, has := req.Context().Deadline(); has {
				f.Error("the request has a deadline")
			}
			return next.RoundTrip(req)
		})
		f.boot(1)
	})
}
