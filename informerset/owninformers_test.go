package informerset_test

import (
	"context"
	"io"
	"net/url"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func withOwnInformers(t *testing.T, test func(*world)) {
	for _, row := range []feedRow{{name: "FromFactory", newFeeds: factoryFeeds}, {name: "FromInformer", newFeeds: informerFeeds}} {
		t.Run(row.name, func(t *testing.T) { inWorld(t, row, test) })
	}
}

func TestHandlersHearAnInformersResyncs(t *testing.T) {
	const period = 10 * time.Second
	for name, newFeed := range map[string]func(func(string) cache.SharedIndexInformer) feed{
		"FromInformer": func(newInformer func(string) cache.SharedIndexInformer) feed {
			return informerset.FromInformer(newInformer, feedOptions{})
		},
		"FromFactory": func(newInformer func(string) cache.SharedIndexInformer) feed {
			return informerset.FromFactory(informerset.NewFactories(newNamespaceFactory), func(f namespaceFactory) cache.SharedIndexInformer {
				return f.InformerFor(&object{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
					return newInformer(f.namespace)
				})
			}, feedOptions{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(w *world) {
				w.maps.put("a/x", "1")
				v, err := informerset.Watch(w.set, "configmaps", newFeed(func(namespace string) cache.SharedIndexInformer {
					c := w.maps.client(namespace)
					return cache.NewSharedIndexInformer(&cache.ListWatch{
						ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return c.List(ctx, o) },
						WatchFuncWithContext: c.Watch,
					}, &object{}, period, cache.Indexers{})
				}))
				w.ok(err)
				r := record(v)
				w.run()
				w.add("a")
				time.Sleep(period / 2)
				w.heard(r, "Added a/x=1 initial")
				for range 2 {
					time.Sleep(period)
					w.heard(r, "Updated a/x=1 was 1")
				}
			})
		})
	}
}

func TestAnInformersErrorThatWrapsEOFIsReported(t *testing.T) {
	withOwnInformers(t, func(w *world) {
		w.maps.fail("", &url.Error{Op: "Get", URL: "/api/v1/configmaps", Err: io.EOF})
		w.watch(w.maps, feedOptions{})
		w.runSourced().Add("a", "")
		w.reachesWithin(2*time.Second, "a", lifecycle.Failed, "/api/v1/configmaps", "EOF")
		w.maps.heal()
		w.ok(w.reaches("a", lifecycle.Active))
	})
}
