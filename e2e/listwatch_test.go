package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// An expiringClient ends every watch with a 410 at once, so that the feed keeps listing.
type expiringClient struct{ dynamic.ResourceInterface }

func (c expiringClient) Watch(ctx context.Context, opts metav1.ListOptions) (apiwatch.Interface, error) {
	opts.ResourceVersion = "1"
	return c.ResourceInterface.Watch(ctx, opts)
}

func TestARelistTakesTheNewDefaultOfACRD(t *testing.T) {
	t.Parallel()
	f, kind := newFixture(t, shared, lifecycle.Options{}), newTimers(t)
	tenant := f.tenant()
	kind.install()
	kind.put(tenant, "hourly", "1h")
	resource := shared.Dynamic.Resource(kind.resource("v1"))
	set := informerset.New(informerset.Options[string]{})
	view, err := informerset.Watch(set, "timers", informerset.Reflector(
		func(namespace string) expiringClient { return expiringClient{resource.Namespace(namespace)} },
		informerset.FeedOptions[*unstructured.Unstructured]{}))
	must(t, errors.Join(err, f.lc.Register("informers", set), f.manual.Add(tenant)))
	f.run()
	var before *unstructured.Unstructured
	eventually(t, func() (err error) {
		before, err = view.Get(tenant, "hourly")
		return err
	})

	kind.patchCRD(`[{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/zone",
		"value": {"type": "string", "default": "UTC"}}]`)
	eventually(t, func() error {
		after, err := view.Get(tenant, "hourly")
		if err != nil {
			return err
		}
		if after.Object["zone"] != "UTC" || after.GetResourceVersion() != before.GetResourceVersion() {
			return fmt.Errorf("the View holds %v", after.Object)
		}
		return nil
	})
}

func TestADeprecationWarningReachesTheLog(t *testing.T) {
	t.Parallel()
	var warned atomic.Bool
	log := funcr.New(func(_, line string) {
		if strings.Contains(line, "v1 Endpoints is deprecated") {
			warned.Store(true)
		}
	}, funcr.Options{})
	set, lc := informerset.New(informerset.Options[string]{}), lifecycle.New[string](lifecycle.Options{})
	_, err := informerset.Watch(set, "endpoints", informerset.Reflector(shared.Client.CoreV1().Endpoints,
		informerset.FeedOptions[*corev1.Endpoints]{})) //nolint:staticcheck // that is the point
	must(t, errors.Join(err, lc.Register("informers", set)))
	stop := runInBackground(t, func(ctx context.Context) error {
		return lc.Run(logr.NewContext(ctx, log), resolver.Static(metav1.NamespaceDefault))
	})
	must(t, lc.WaitReady(t.Context()))
	must(t, stop())
	if !warned.Load() {
		t.Error("the warning was not logged")
	}
}

func TestALongListIsStreamedAndAShortOneIsNot(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	short, long := f.tenant("a"), f.tenant()
	createConfigMaps(t, shared, long, 100, nil)
	var streams, laterPages atomic.Int32
	config := rest.CopyConfig(f.account.Config)
	intercept(config, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.URL.Query().Has("sendInitialEvents") {
			streams.Add(1)
		}
		if req.URL.Query().Has("continue") && strings.HasSuffix(req.URL.Path, "/configmaps") {
			laterPages.Add(1)
		}
		return next.RoundTrip(req)
	})
	f.connect(config)
	view := watch(f, informerset.Reflector(f.client.CoreV1().ConfigMaps, configMapOptions{}))
	f.label(short)
	f.label(long)
	f.run()
	f.await(short, lifecycle.Active)
	f.await(long, lifecycle.Active)
	all, err := view.ListAll()
	must(t, err)
	if len(all) != 101 || streams.Load() != 1 || laterPages.Load() != 0 {
		t.Errorf("got %d objects from %d streams and %d later pages", len(all), streams.Load(), laterPages.Load())
	}
}

// The 90 lists need 16 s at client-go's default rate, which is over three times StartTimeout.
func TestWaitingForTheRateLimitFailsNoStart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{StartTimeout: 5 * time.Second})
	f.allow("", "configmaps", "secrets", "pods")
	f.config.QPS, f.config.Burst = rest.DefaultQPS, rest.DefaultBurst
	f.connect(f.config)

	set, core := informerset.New(informerset.Options[string]{}), f.client.CoreV1()
	_, configMapsErr := informerset.Watch(set, "configmaps", informerset.Reflector(core.ConfigMaps, configMapOptions{}))
	_, secretsErr := informerset.Watch(set, "secrets",
		informerset.Reflector(core.Secrets, informerset.FeedOptions[*corev1.Secret]{}))
	_, podsErr := informerset.Watch(set, "pods", informerset.Reflector(core.Pods, informerset.FeedOptions[*corev1.Pod]{}))
	must(t, errors.Join(configMapsErr, secretsErr, podsErr, f.lc.Register("informers", set)))
	namespaces := f.labelledNamespaces(30)

	f.run()
	var failed error
	eventually(t, func() (waiting error) {
		for _, namespace := range namespaces {
			status, _ := f.lc.Status(namespace)
			if status.Failures > 0 {
				failed = fmt.Errorf("%s has failed %d times: %+v", namespace, status.Failures, status)
				return nil
			}
			if status.Phase != lifecycle.Active {
				waiting = fmt.Errorf("%s is not Active: %+v", namespace, status)
			}
		}
		return waiting
	})
	must(t, failed)
}
