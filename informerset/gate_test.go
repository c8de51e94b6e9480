package informerset_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
	"github.com/tenure/tenure/resolver"
)

// A clusterKey is a namespace in one of several clusters.
type clusterKey = resolver.Nested[int, string]

// A clusterFeed declares one kind on set, given the settings of each cluster's client.
type clusterFeed func(set *informerset.Set[clusterKey], resource string, configs []*rest.Config) error

func typedClients(configs []*rest.Config) func(clusterKey) typedcorev1.ConfigMapInterface {
	var clients []*typedcorev1.CoreV1Client
	for _, config := range configs {
		clients = append(clients, typedcorev1.NewForConfigOrDie(config))
	}
	return func(key clusterKey) typedcorev1.ConfigMapInterface { return clients[key.Outer].ConfigMaps(key.Inner) }
}

func watchWithTypedClients(set *informerset.Set[clusterKey], resource string, configs []*rest.Config) error {
	_, err := informerset.Watch(set, resource, informerset.Reflector(typedClients(configs), feedOptions{}))
	return err
}

func watchWithHiddenClients(set *informerset.Set[clusterKey], resource string, configs []*rest.Config) error {
	typed := typedClients(configs)
	clientFor := func(key clusterKey) hidingClient { return hide(typed(key)) }
	_, err := informerset.Watch(set, resource, informerset.Reflector(clientFor, feedOptions{}))
	return err
}

func watchWithDynamicClients(set *informerset.Set[clusterKey], resource string, configs []*rest.Config) error {
	configMaps := corev1.SchemeGroupVersion.WithResource("configmaps")
	clientFor := func(key clusterKey) dynamic.ResourceInterface {
		return dynamic.NewForConfigOrDie(configs[key.Outer]).Resource(configMaps).Namespace(key.Inner)
	}
	opts := informerset.FeedOptions[*unstructured.Unstructured]{}
	_, err := informerset.Watch(set, resource, informerset.Reflector(clientFor, opts))
	return err
}

// startClusters starts the keys of ten clusters, which are desired one cluster after the other. It divides the
// time until all are ready by the time that one cluster's rate limit needs.
func startClusters(t *testing.T, declare clusterFeed, namespacesEach int) (ratio float64) {
	const clusters, kindsEach = 10, 3
	synctest.Test(t, func(t *testing.T) {
		var configs []*rest.Config
		var keys []clusterKey
		for i := range clusters {
			wire := memserver.New(fmt.Sprint("cluster-", i)).Serve(memserver.HTTP2)
			defer wire.Close()
			config := wire.Config(defaultQPS)
			config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(defaultQPS, rest.DefaultBurst)
			configs = append(configs, config)
			for _, namespace := range tenantKeys(namespacesEach) {
				keys = append(keys, clusterKey{Outer: i, Inner: namespace})
			}
		}
		set := informerset.New(informerset.Options[clusterKey]{})
		for i := range kindsEach {
			assert.NoError(t, declare(set, fmt.Sprint("configmaps-", i), configs))
		}
		lc := lifecycle.New[clusterKey](lifecycle.Options{})
		assert.NoError(t, lc.Register("informers", set))

		ctx, cancel := context.WithCancel(t.Context())
		began := time.Now()
		done := make(chan error)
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
	t.Parallel()
	for name, declare := range map[string]clusterFeed{
		"typed":   watchWithTypedClients,
		"hidden":  watchWithHiddenClients,
		"dynamic": watchWithDynamicClients,
	} {
		t.Run(name, func(t *testing.T) {
			ratio := startClusters(t, declare, quickOrFull(15, 50))
			assert.AtMost(t, 1.2, ratio, "the start's time, divided by what one limit needs")
		})
	}
}

func TestSetsThatShareARateLimitShareItsGate(t *testing.T) {
	t.Parallel()
	onWire(t, memserver.HTTP2, defaultQPS, func(f *wireFixture) {
		for i := range 20 {
			set := informerset.New(setOptions{})
			_, err := informerset.Watch(set, "configmaps", informerset.Reflector(f.client.ConfigMaps, feedOptions{}))
			assert.NoError(f, err)
			assert.NoError(f, f.lc.Register(fmt.Sprint("set-", i), set))
		}
		f.start(20)
		time.Sleep(20 * time.Second)
		assert.AtMost(f, time.Second, f.timeOwnRequest(), "the program's wait")
	})
}

func TestASlowRateLimitDelaysNoOtherClientOfTheServer(t *testing.T) {
	t.Parallel()
	onWire(t, memserver.HTTP2, noLimit, func(f *wireFixture) {
		slow, err := typedcorev1.NewForConfig(f.wire.Config(1))
		assert.NoError(f, err)
		set := informerset.New(setOptions{})
		_, err = informerset.Watch(set, "configmaps", informerset.Reflector(slow.ConfigMaps, feedOptions{}))
		assert.NoError(f, err)
		assert.NoError(f, f.lc.Register("slow", set))
		f.start(200)
		time.Sleep(2 * time.Second)
		all, err := f.view.ListAll()
		assert.NoError(f, err)
		assert.Equal(f, 0, len(all), "objects")
	})
}

func TestHungListsDelayANewcomerByOneSlotAndARemovalNotAtAll(t *testing.T) {
	withEachFeedThatHas(t, perNamespace, func(f *fixture) {
		f.watch(f.configMaps, feedOptions{})
		source := f.runWithSource()
		source.Add("healthy", "")
		lifecycletest.WaitForPhase(f.T, f.lc, "healthy", lifecycle.Active)
		for i := range 100 {
			f.configMaps.Hold(fmt.Sprint("hung", i))
			source.Add(fmt.Sprint("hung", i), "")
		}
		source.Add("newcomer", "")
		source.Remove("healthy", lifecycle.Deleted)
		f.expectPhase("healthy", lifecycle.Stopped)
		// The newcomer needs one start slot, and the time of an informer's first polls.
		time.Sleep(260 * time.Millisecond)
		f.expectPhase("newcomer", lifecycle.Active)
	})
}

func TestListsThatHangBeforeTheyAreSentGiveUpTheirPlaces(t *testing.T) {
	onWire(t, memserver.Direct, noLimit, func(f *wireFixture) {
		// The client is hidden, so only the traces of its requests say how far they have come.
		var credentials <-chan struct{}
		f.intercept(noLimit, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			// A credential plugin blocks before the request is sent, whatever its context says.
			if strings.Contains(req.URL.Path, "/hung") {
				<-credentials
			}
			return next.RoundTrip(req)
		})
		clientFor := func(key string) hidingClient { return hide(f.client.ConfigMaps(key)) }
		f.watchFeed(informerset.Reflector(clientFor, feedOptions{}))
		source := f.runWithSource()
		credentials, _ = f.blocker()
		expectActiveAfter := func(wait time.Duration, key string) {
			f.Helper()
			source.Add(key, "")
			time.Sleep(wait)
			f.expectPhase(key, lifecycle.Active)
		}

		expectActiveAfter(time.Second, "first")
		expectActiveAfter(time.Second, "second")
		for i := range 100 {
			source.Add(fmt.Sprint("hung", i), "")
		}
		time.Sleep(30 * time.Second)
		expectActiveAfter(time.Second, "newcomer")
		// Within an hour, the key's watch must be renewed several times.
		expectActiveAfter(time.Hour, "first")
	})
}

func TestATimeoutThatAStartDerivesFiresWhileItWaitsForItsTurn(t *testing.T) {
	onWire(t, memserver.HTTP2, 0.1, func(f *wireFixture) {
		f.view = f.watch(f.configMaps, feedOptions{})
		var timedOut, otherwise atomic.Int32
		assert.NoError(f, f.lc.Register("own", lifecycle.StartFunc[string](func(ctx context.Context, s *scope) error {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
			defer cancel()
			began := time.Now()
			err := f.set.Start(ctx, s)
			if err != nil && time.Since(began) == 5*time.Minute {
				timedOut.Add(1)
			} else if err != nil {
				otherwise.Add(1)
			}
			return lifecycle.Permanent(err)
		})))
		source := &manualSource{}
		f.runLifecycle(source)
		source.addAll(tenantKeys(100))
		time.Sleep(6 * time.Minute)
		assert.Equal(f, 0, otherwise.Load(), "starts that failed in another way")
		// The rate limit lets its burst through, and then one list each 10 s.
		assert.AtMost(f, 42, 100-int(timedOut.Load()), "starts that did not time out")
	})
}
