package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// slowLister takes three seconds to deliver what it has listed.
type slowLister struct{ client }

func (c slowLister) List(ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
	list, err := c.client.List(ctx, opts)
	select {
	case <-time.After(3 * time.Second):
		return list, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestRecreatedNamespacesDoNotStarveTheClusterWideList(t *testing.T) {
	inBubble(t, func(w *world) {
		w.feed = func(s *server, opts feedOptions) feed {
			return informerset.ClusterWide(func(namespace string) slowLister { return slowLister{s.client(namespace)} }, opts)
		}
		v, r := w.watch(w.maps, feedOptions{}), &recorder{}
		v.Handle(func(ctx context.Context, e event) {
			if e.Initial {
				r.hear(ctx, e)
			}
		})
		src := w.runSourced()
		src.Add("steady", "1")
		for i := range 10 {
			w.maps.put(fmt.Sprint("key", i, "/x"), "old")
			src.Add(fmt.Sprint("key", i), "1")
		}
		src.Synced()
		w.ok(w.lc.WaitSettled(w.Context()))
		r.take()

		var want []string
		for i := range 10 {
			id := fmt.Sprint("key", i, "/x")
			recreate := func() {
				w.maps.delete(id)
				w.maps.put(id, "new")
				w.maps.put("steady/x", strconv.Itoa(i))
			}
			if i == 0 {
				w.maps.gap(recreate)
			} else { // a list is in flight, so no watch hears of it
				recreate()
			}
			src.Add(fmt.Sprint("key", i), "2")
			want = append(want, "Added "+id+"=new initial")
			time.Sleep(2100 * time.Millisecond)
		}
		_, err := v.Get("steady", "x")
		w.ok(err)
		w.isNow("key0", lifecycle.Active)
		w.ok(w.lc.WaitSettled(w.Context()))
		w.heardInAnyOrder(r, want...)
	})
}

func TestARecreatedNamespaceInheritsNoMalformedObject(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		v := w.watch(w.maps, feedOptions{Transform: func(runtime.Object) (*object, error) { return nil, errors.New("bad") }})
		src := w.runSourced()
		src.Add("a", "1")
		src.Add("b", "1")
		src.Synced()
		w.says(w.reaches("a", lifecycle.Degraded), "a/x")
		w.ok(w.reaches("b", lifecycle.Active))
		w.maps.gap(func() { w.maps.delete("a/x") })
		src.Add("a", "2")
		w.ok(w.lc.WaitSettled(w.Context()))
		w.isNow("a", lifecycle.Active)
		_, err := v.ListAll()
		w.ok(err)
	})
}
