package listwatch

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A script is both the client and the Sink of one Run, and records the calls of both in one order.
// It stands in for memserver because these tests need watches that no working server gives.
type script struct {
	list  func(ctx context.Context) error // may be nil; a list that does not fail has one pod
	watch func(streaming bool) (watch.Interface, error)

	mu       sync.Mutex
	calls    []string
	trouble  error       // the latest
	requests []time.Time // of watches
}

func pod() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "x", ResourceVersion: "1"}}
}

// events returns a watch that has the given events, and then stays open.
func events(all ...watch.Event) watch.Interface {
	w := watch.NewRaceFreeFake()
	for _, e := range all {
		w.Action(e.Type, e.Object)
	}
	return w
}

// working returns a watch with the events of more. A watch-list first has a list of one pod.
func working(streaming bool, more ...watch.Event) watch.Interface {
	if !streaming {
		return events(more...)
	}
	end := pod()
	end.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	list := []watch.Event{{Type: watch.Added, Object: pod()}, {Type: watch.Bookmark, Object: end}}
	return events(append(list, more...)...)
}

func failure(err *apierrors.StatusError) watch.Event {
	return watch.Event{Type: watch.Error, Object: &err.ErrStatus}
}

func (s *script) List(ctx context.Context, _ metav1.ListOptions) (*corev1.PodList, error) {
	s.note("list")
	if s.list != nil {
		if err := s.list(ctx); err != nil {
			return nil, err
		}
	}
	return &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: []corev1.Pod{*pod()}}, nil
}

func (s *script) Watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	s.note("watch")
	s.mu.Lock()
	s.requests = append(s.requests, time.Now())
	s.mu.Unlock()
	return s.watch(opts.SendInitialEvents != nil)
}

func (s *script) Keep(obj runtime.Object) runtime.Object { return obj }
func (s *script) Put(runtime.Object)                     { s.note("Put") }
func (s *script) Delete(runtime.Object)                  { s.note("Delete") }
func (s *script) Replace(objs []runtime.Object)          { s.note(fmt.Sprint("Replace ", len(objs))) }
func (s *script) Watching()                              { s.note("Watching") }

func (s *script) Trouble(err error) {
	s.note("Trouble")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trouble = err
}

func (s *script) note(call string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, call)
}

// runFor runs the script for d of the bubble's time, and returns how long the stop took.
func (s *script) runFor(d time.Duration, opts Options) time.Duration {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	began := time.Now()
	Run[*corev1.PodList](ctx, s, opts, s)
	return time.Since(began) - d
}

// inBothModes runs test in a bubble, once with a plain list and once with a watch-list.
func inBothModes(t *testing.T, test func(*testing.T, Options)) {
	featuretesting.SetFeatureDuringTest(t, features.WatchListClient, true)
	for _, opts := range []Options{{}, {WatchList: true}} {
		t.Run(fmt.Sprint("WatchList=", opts.WatchList), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, opts) })
		})
	}
}
