package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A plodder takes a second for each page, and its watches never say anything.
type plodder struct {
	pages          int
	lists, watches atomic.Int32
	cut            atomic.Bool
}

func (p *plodder) in(string) *plodder { return p }

func (p *plodder) List(ctx context.Context, opts metav1.ListOptions) (*corev1.PodList, error) {
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "5"}}
	if opts.Continue == "" && opts.Limit != 1 { // ClusterWide first asks where to begin its watch
		p.lists.Add(1)
	}
	if len(opts.Continue) < p.pages {
		list.Continue = opts.Continue + "x"
	}
	if time.Sleep(time.Second); p.cut.Load() {
		return nil, errors.New("EOF")
	}
	return list, ctx.Err()
}

func (p *plodder) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	if p.watches.Add(1); p.cut.Load() {
		time.Sleep(10 * time.Second) // as client-go does before it gives up
		return watch.NewEmptyWatch(), nil
	}
	return watch.NewFake(), nil
}

func withPods(t *testing.T, feed informerset.Feed[string, *corev1.Pod]) (*informerset.Set[string], *informerset.View[string, *corev1.Pod]) {
	t.Helper()
	set := informerset.New(informerset.Options[string]{})
	t.Cleanup(func() { _ = set.Close() })
	view, err := informerset.Watch(set, "pods", feed)
	if err != nil {
		t.Fatal(err)
	}
	return set, view
}

func TestAListThatMakesProgressOutlastsTheStartTimeout(t *testing.T) {
	for _, clusterWide := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			server := &plodder{pages: 300}
			feed := informerset.Reflector(server.in, informerset.FeedOptions[*corev1.Pod]{})
			if clusterWide {
				feed = informerset.ClusterWide(server.in, informerset.FeedOptions[*corev1.Pod]{})
			}
			set, _ := withPods(t, feed)
			if err := set.Add(t.Context(), "a"); err != nil || server.lists.Load() != 1 {
				t.Errorf("got %v after %d lists", err, server.lists.Load())
			}
		})
	}
}

func TestASilentWatchIsReplacedAndCutOnesNeverLookHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &plodder{}
		set, _ := withPods(t, informerset.Reflector(server.in, informerset.FeedOptions[*corev1.Pod]{}))
		if err := set.Add(t.Context(), "a"); err != nil {
			t.Fatal(err)
		}
		server.cut.Store(true)
		time.Sleep(11*time.Minute + 6*time.Second)
		for range 100 {
			if status, _ := set.Status("a"); status.Phase != lifecycle.Degraded {
				t.Fatalf("%v after %d watches", status.Phase, server.watches.Load())
			}
			time.Sleep(200 * time.Millisecond)
		}
	})
}

func TestAFeedOfYourOwnSurvivesAPanicStubsAndRepeatedResyncs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sink informerset.Sink
		var asked atomic.Int32
		set, view := withPods(t, informerset.FromFunc(func(_ context.Context, _ string, s informerset.Sink) error {
			sink = s
			return nil
		}, informerset.FeedOptions[*corev1.Pod]{}).Only(func(string) bool {
			if asked.Add(1) == 1 {
				panic("once")
			}
			return true
		}))
		seen := make(chan *corev1.Pod, 20_000)
		handler := view.Handle(func(_ context.Context, e informerset.Event[string, *corev1.Pod]) {
			seen <- e.Object
			time.Sleep(10 * time.Millisecond)
		})
		received := func() map[string]string {
			uids := map[string]string{}
			for synctest.Wait(); len(seen) > 0; {
				pod := <-seen
				uids[pod.Name] = string(pod.UID)
			}
			return uids
		}
		if first, second := set.Add(t.Context(), "a"), set.Add(t.Context(), "a"); first == nil || second != nil {
			t.Fatalf("got %v, and then %v", first, second)
		}
		for i := range 6000 {
			sink.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: fmt.Sprint(i), UID: "uid"}})
		}
		handler.Resync()
		time.Sleep(20 * time.Second)
		received()
		handler.Resync()
		if time.Sleep(time.Hour); len(received()) != 6000 {
			t.Error("the second resync was lost")
		}
		view.Replay("a", &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "7"}})
		sink.Delete(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "8"}})
		time.Sleep(time.Second)
		if got := fmt.Sprint(received()); got != "map[7:uid 8:uid]" {
			t.Errorf("got %s", got)
		}
	})
}

// A stubborn client ignores its context, as an exec plugin does.
type stubborn struct{ plodder }

func (s *stubborn) List(ctx context.Context, opts metav1.ListOptions) (*corev1.PodList, error) {
	time.Sleep(40 * time.Second)
	return s.plodder.List(ctx, opts)
}

func TestStatusNamesARequestThatCannotBeCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, _ := withPods(t, informerset.Reflector(func(string) *stubborn { return &stubborn{} }, informerset.FeedOptions[*corev1.Pod]{}))
		for _, call := range []func(context.Context, string) error{set.Add, set.Remove} {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			if err := call(ctx, "a"); !strings.Contains(fmt.Sprint(err), "credential plugin") {
				t.Errorf("got %v", err)
			}
			cancel()
		}
	})
}
