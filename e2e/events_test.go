package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	eventsv1 "k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/record"

	"github.com/tenure/tenure/adapters/events"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestEachFailingTenantOfALargeBootGetsAnEvent(t *testing.T) {
	t.Parallel()
	recorders := map[string]func(*testing.T, kubernetes.Interface) events.Recorder{
		"core": func(t *testing.T, kube kubernetes.Interface) events.Recorder {
			broadcaster := record.NewBroadcaster(record.WithContext(t.Context()))
			broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: kube.CoreV1().Events("")})
			return broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "test"})
		},
		"v1": func(t *testing.T, kube kubernetes.Interface) events.Recorder {
			broadcaster := eventsv1.NewBroadcaster(&eventsv1.EventSinkImpl{Interface: kube.EventsV1()})
			must(t, broadcaster.StartRecordingToSinkWithContext(t.Context()))
			t.Cleanup(broadcaster.Shutdown)
			return events.V1(broadcaster.NewRecorder(scheme.Scheme, "test"))
		},
	}
	var subtests sync.WaitGroup
	defer subtests.Wait()
	for name, newRecorder := range recorders {
		concurrently(t, &subtests, name, func(t *testing.T) {
			config := rest.CopyConfig(shared.Admin)
			config.QPS = rest.DefaultQPS
			config.Burst = rest.DefaultBurst
			kube := clientOf(t, config)
			hub := newNamespace(t)

			// Three failing tenants share each Secret.
			type key = resolver.Nested[string, string]
			var keys []key
			for i := range 3000 {
				keys = append(keys, key{Outer: fmt.Sprint("cluster-", i/300), Inner: fmt.Sprint("tenant-", i)})
			}
			lc := lifecycle.New[key](lifecycle.Options{})
			must(t, lc.Register("app", lifecycle.Funcs[key]{Add: func(_ context.Context, k key) error {
				if strings.HasSuffix(k.Inner, "99") {
					return errors.New("forbidden")
				}
				return nil
			}}))
			events.Record(lc, newRecorder(t, kube), func(k key, _ string) *corev1.ObjectReference {
				return &corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: hub, Name: k.Outer}
			})
			runLifecycle(t, lc, resolver.Static(keys...))

			eventually(t, func() error {
				list, err := shared.Client.CoreV1().Events(hub).
					List(t.Context(), metav1.ListOptions{FieldSelector: "type=Warning"})
				must(t, err)
				messages := map[string]bool{}
				for _, e := range list.Items {
					messages[e.Message] = true
				}
				return errors.Join(
					differ("Warnings", 30, len(messages)),
					differ("one names its tenant", true,
						messages["The tenant cluster-1/tenant-399 is not served: subscriber app: forbidden"]),
				)
			})
		})
	}
}
