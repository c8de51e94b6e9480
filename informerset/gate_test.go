package informerset_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

type clusterKey = resolver.Nested[int, string]

const clusters, namespacesEach, kindsEach = 10, 50, 3

// A declarer declares one kind, given the settings of each cluster's client.
type declarer func(t *testing.T, set *informerset.Set[clusterKey], resource string, configs []*rest.Config) error

func declarers() map[string]declarer {
	typedClients := func(t *testing.T, configs []*rest.Config) func(clusterKey) typedcorev1.ConfigMapInterface {
		var clients []*typedcorev1.CoreV1Client
		for _, config := range configs {
			client, err := typedcorev1.NewForConfig(config)
			assert.NoError(t, err)
			clients = append(clients, client)
		}
		return func(key clusterKey) typedcorev1.ConfigMapInterface { return clients[key.Outer].ConfigMaps(key.Inner) }
	}
	return map[string]declarer{
		"typed": func(t *testing.T, set *informerset.Set[clusterKey], resource string, configs []*rest.Config) error {
			_, err := informerset.Watch(set, resource, informerset.Reflector(typedClients(t, configs), feedOptions{}))
			return err
		},
		"hidden": func(t *testing.T, set *informerset.Set[clusterKey], resource string, configs []*rest.Config) error {
			clientFor := typedClients(t, configs)
			_, err := informerset.Watch(set, resource, informerset.Reflector(func(key clusterKey) hidingClient {
				return hidingClient{func() typedcorev1.ConfigMapInterface { return clientFor(key) }}
			}, feedOptions{}))
			return err
		},
		"dynamic": func(_ *testing.T, set *informerset.Set[clusterKey], resource string, configs []*rest.Config) error {
			_, err := informerset.Watch(set, resource, informerset.Reflector(func(key clusterKey) dynamic.ResourceInterface {
				return dynamic.NewForConfigOrDie(configs[key.Outer]).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(key.Inner)
			}, informerset.FeedOptions[*unstructured.Unstructured]{}))
			return err
		},
	}
}

// startClusters starts the keys of several clusters, which come one cluster after the other,
// and divides the time until all are ready by the time that one cluster's rate limit needs.
func startClusters(t *testing.T, declare declarer) (ratio float64) {
	synctest.Test(t, func(t *testing.T) {
		var configs []*rest.Config
		for i := range clusters {
			wire := memserver.New(fmt.Sprint("cluster-", i)).Serve(memserver.HTTP2)
			defer wire.Close()
			config := wire.Config(defaultQPS)
			config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(defaultQPS, rest.DefaultBurst)
			configs = append(configs, config)
		}
		set, lc := informerset.New(informerset.Options[clusterKey]{}), lifecycle.New[clusterKey](lifecycle.Options{})
		for i := range kindsEach {
			assert.NoError(t, declare(t, set, fmt.Sprint("configmaps-", i), configs))
		}
		assert.NoError(t, lc.Register("informers", set))
		var keys []clusterKey
		for i := range clusters * namespacesEach {
			keys = append(keys, clusterKey{Outer: i / namespacesEach, Inner: fmt.Sprint("tenant-", i%namespacesEach)})
		}

		ctx, cancel := context.WithCancel(t.Context())
		began, done := time.Now(), make(chan error)
		go func() { done <- lc.Run(ctx, resolver.Static(keys...)) }()
		assert.NoError(t, lc.WaitReady(ctx))
		ratio = float64(time.Since(began)) / float64(limitNeeds(namespacesEach*kindsEach))
		for status := range lc.All() {
			assert.Equal(t, lifecycle.Active, status.Phase, fmt.Sprint(status.Err))
		}
		cancel()
		assert.NoError(t, <-done)
	})
	return ratio
}

func TestClustersWithLimitsOfTheirOwnStartSideBySide(t *testing.T) {
	for name, declare := range declarers() {
		t.Run(name, func(t *testing.T) {
			if ratio := startClusters(t, declare); ratio > 1.2 {
				t.Errorf("the start took %.2f times what one limit needs", ratio)
			}
		})
	}
}

func BenchmarkTenClusters(b *testing.B) {
	var ratio float64
	for b.Loop() {
		asTest(b, func(t *testing.T) { ratio = startClusters(t, declarers()["typed"]) })
	}
	b.ReportMetric(ratio, "x-limit")
}

func TestSetsThatShareARateLimitShareItsGate(t *testing.T) {
	onWire(t, memserver.HTTP2, defaultQPS, func(w *wired) {
		for i := range 20 {
			set := informerset.New(setOptions{})
			_, err := informerset.Watch(set, "configmaps", informerset.Reflector(w.client.ConfigMaps, feedOptions{}))
			w.ok(err)
			w.ok(w.lc.Register(fmt.Sprint("set-", i), set))
		}
		w.start(20)
		time.Sleep(20 * time.Second)
		began := time.Now()
		_, err := w.client.ConfigMaps("own").List(w.Context(), metav1.ListOptions{})
		w.ok(err)
		w.atMost("milliseconds that the program waited", int(time.Since(began).Milliseconds()), 1000)
	})
}

func TestASlowRateLimitDelaysNoOtherClientOfTheServer(t *testing.T) {
	onWire(t, memserver.HTTP2, noLimit, func(w *wired) {
		slow, err := typedcorev1.NewForConfig(w.wire.Config(1))
		w.ok(err)
		set := informerset.New(setOptions{})
		_, err = informerset.Watch(set, "configmaps", informerset.Reflector(slow.ConfigMaps, feedOptions{}))
		w.ok(err)
		w.ok(w.lc.Register("slow", set))
		w.start(200)
		time.Sleep(2 * time.Second)
		all, err := w.view.ListAll()
		w.ok(err)
		w.equal("objects", len(all), 0)
	})
}

func TestAKeyThatFlapsDoesNotHoldUpABoot(t *testing.T) {
	withEachTransport(t, defaultQPS, func(f *fleet) {
		const n = 100
		f.addTenants(n)
		for began := time.Now(); time.Since(began) < limitNeeds(3*n)*7/4; {
			f.source.Add("flapping", "")
			time.Sleep(900 * time.Millisecond)
			<-f.source.Remove("flapping", lifecycle.Deselected)
		}
		f.allActive(n, 0)
		f.noneFailed()
	})
}

func TestAFeedOfYourOwnBehindAVeryLowRateLimitFailsNoStart(t *testing.T) {
	inBubble(t, func(w *world) {
		const n = 400
		limiter := flowcontrol.NewTokenBucketRateLimiter(0.5, 1)
		var calls atomic.Int32
		_, err := informerset.Watch(w.set, "configmaps", informerset.FromFunc(func(ctx context.Context, _ string, _ informerset.Sink) error {
			calls.Add(1)
			return limiter.Wait(ctx)
		}, feedOptions{}))
		w.ok(err)
		source := w.runSourced()
		for i := range n {
			source.Add(fmt.Sprint("tenant-", i), "")
		}
		time.Sleep(n * 2 * time.Second)
		for status := range w.lc.All() {
			w.isNow(status.Key, lifecycle.Active)
		}
		w.equal("calls", calls.Load(), int32(n))
	})
}

func TestPagesCostFewTokensOfARateLimit(t *testing.T) {
	featuretesting.SetFeatureDuringTest(t, features.WatchListClient, false)
	fill := func(w *wired, tenants, objects int) {
		for i := range tenants * objects {
			w.api.Put(newObject(fmt.Sprintf("tenant-%d/object-%d", i%tenants, i), "1"))
		}
	}
	t.Run("a few more objects than a first page", func(t *testing.T) {
		onWire(t, memserver.HTTP2, defaultQPS, func(w *wired) {
			fill(w, 100, 30)
			w.start(100)
			w.catchesUp(limitNeeds(100) * 6 / 5)
		})
	})
	t.Run("one large object", func(t *testing.T) {
		onWire(t, memserver.HTTP2, defaultQPS, func(w *wired) {
			fill(w, 1, 2000)
			w.api.Put(withData("tenant-0/large", strings.Repeat("x", mebibyte)))
			w.start(1)
			w.catchesUp(time.Second)
		})
	})
}
