package listwatch

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"

	"github.com/tenure/tenure/internal/panics"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A script is both the client and the Sink of one Run.
type script struct {
	list  func(ctx context.Context) error
	watch func(streaming bool) (watch.Interface, error)

	mu       sync.Mutex
	calls    []string
	trouble  error
	requests []time.Time
}

func pod() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "x", ResourceVersion: "1"}}
}

func events(all ...watch.Event) watch.Interface {
	w := watch.NewRaceFreeFake()
	for _, e := range all {
		w.Action(e.Type, e.Object)
	}
	return w
}

// working returns a watch that has its initial events, if any, and then more.
func working(streaming bool, more ...watch.Event) watch.Interface {
	if !streaming {
		return events(more...)
	}
	end := pod()
	end.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	return events(append([]watch.Event{{Type: watch.Added, Object: pod()}, {Type: watch.Bookmark, Object: end}}, more...)...)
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

func inBothModes(t *testing.T, test func(*testing.T, Options)) {
	featuretesting.SetFeatureDuringTest(t, features.WatchListClient, true)
	for _, opts := range []Options{{}, {WatchList: true}} {
		t.Run(fmt.Sprint("WatchList=", opts.WatchList), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, opts) })
		})
	}
}

func TestAHealthyWatchStaysQuiet(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts Options) {
		s := &script{watch: func(streaming bool) (watch.Interface, error) {
			return working(streaming, watch.Event{Type: watch.Modified, Object: pod()}, watch.Event{Type: watch.Deleted, Object: pod()}), nil
		}}
		s.runFor(10*time.Minute, opts) // the longest that a server keeps it open
		want := []string{"list", "Replace 1", "watch", "Watching", "Put", "Delete"}
		if opts.WatchList {
			want = []string{"watch", "Replace 1", "Watching", "Put", "Delete"}
		}
		if diff := cmp.Diff(want, s.calls); diff != "" {
			t.Error(diff)
		}
	})
}

func TestBrokenWatchesAreReportedRetriedAndStopAtOnce(t *testing.T) {
	throttled := apierrors.NewTooManyRequests("slow down", 0)
	is := func(want error) func(error) bool { return func(err error) bool { return errors.Is(err, want) } }
	for name, c := range map[string]struct {
		watch func(streaming bool) (watch.Interface, error)
		want  func(error) bool
	}{
		"refused": {func(bool) (watch.Interface, error) { return nil, syscall.ECONNREFUSED }, is(syscall.ECONNREFUSED)},
		"429":     {func(bool) (watch.Interface, error) { return nil, throttled }, is(throttled)},
		"hung up": {func(bool) (watch.Interface, error) { return watch.NewEmptyWatch(), nil }, is(errHungUp)},
		"panic":   {func(bool) (watch.Interface, error) { panic("boom") }, is(panics.Err)},
		"429 as the first event": {
			func(bool) (watch.Interface, error) { return events(failure(throttled)), nil }, apierrors.IsTooManyRequests,
		},
		"500 inside the watch": {func(streaming bool) (watch.Interface, error) {
			return working(streaming, failure(apierrors.NewInternalError(errors.New("etcd")))), nil
		}, apierrors.IsInternalError},
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, opts Options) {
				s := &script{watch: c.watch}
				if took := s.runFor(10*time.Minute, opts); took != 0 {
					t.Errorf("the stop took %v", took)
				}
				if !c.want(s.trouble) {
					t.Errorf("the trouble is %v", s.trouble)
				}
				if len(s.requests) > 150 {
					t.Errorf("%d watch requests in 10 minutes", len(s.requests))
				}
				for i, at := range append(s.requests[1:], time.Now()) {
					if pause := at.Sub(s.requests[i]); pause > 30*time.Second {
						t.Errorf("retries were %v apart", pause)
					}
				}
			})
		})
	}
}

func TestAForbiddenWatchIsExplainedAndListsTakeItsPlace(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts Options) {
		forbidden := apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no right"))
		var lists []time.Time
		s := &script{watch: func(bool) (watch.Interface, error) { return nil, forbidden }}
		s.list = func(context.Context) error {
			lists = append(lists, time.Now())
			return nil
		}
		s.runFor(10*time.Minute, opts)
		if !errors.Is(s.trouble, ErrUnwatched) || !apierrors.IsForbidden(s.trouble) {
			t.Errorf("the trouble is %v", s.trouble)
		}
		if len(lists) < 20 || len(lists) > 45 {
			t.Fatalf("%d lists in 10 minutes", len(lists))
		}
		for i, at := range append(lists[1:], time.Now()) {
			if pause := at.Sub(lists[i]); pause > 30*time.Second {
				t.Errorf("lists were %v apart, which is more than the error promises", pause)
			}
		}

		s.list = func(context.Context) error { return forbidden }
		s.runFor(time.Minute, opts)
		if errors.Is(s.trouble, ErrUnwatched) || !apierrors.IsForbidden(s.trouble) {
			t.Errorf("with the list forbidden too, the trouble is %v", s.trouble)
		}
	})
}

func TestAnExpiredWatchIsNoTrouble(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts Options) {
		next := []watch.Event{failure(apierrors.NewResourceExpired("too old"))}
		s := &script{watch: func(streaming bool) (watch.Interface, error) {
			defer func() { next = nil }()
			return working(streaming, next...), nil
		}}
		s.runFor(time.Minute, opts)
		lists := slices.DeleteFunc(s.calls, func(call string) bool { return call != "Replace 1" })
		if s.trouble != nil || len(lists) != 2 {
			t.Errorf("got trouble %v and %d lists", s.trouble, len(lists))
		}
	})
}

func TestAListThatIsAlwaysGoneIsReported(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts Options) {
		gone := &apierrors.StatusError{ErrStatus: metav1.Status{Reason: metav1.StatusReasonGone, Code: 410}}
		s := &script{
			list:  func(context.Context) error { return gone },
			watch: func(bool) (watch.Interface, error) { return nil, errors.New("no watch-list") },
		}
		s.runFor(time.Minute, opts)
		if !errors.Is(s.trouble, gone) {
			t.Errorf("the trouble is %v", s.trouble)
		}
	})
}

func TestAFirstListWithoutAnAnswerIsReported(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts Options) {
		s := &script{
			list:  func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
			watch: func(bool) (watch.Interface, error) { return events(), nil },
		}
		s.runFor(SlowAfter+time.Second, opts)
		if !errors.Is(s.trouble, ErrSlow) {
			t.Errorf("the trouble is %v", s.trouble)
		}
	})
}

func TestRunWaitsForAListThatIgnoresItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{list: func(context.Context) error { time.Sleep(3 * time.Second); return nil }}
		if took := s.runFor(time.Second, Options{}); took != 2*time.Second {
			t.Errorf("the stop took %v, but the list had 2s to go", took)
		}
	})
}

// A retrier has client-go retry its watch while the Sink is being called.
type retrier struct {
	script
	inSink, retried chan struct{}
}

func (r *retrier) Watch(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
	trace := httptrace.ContextClientTrace(ctx)
	trace.GetConn("server")
	<-r.inSink
	trace.GetConn("server")
	close(r.retried)
	return events(), nil
}

func (r *retrier) Trouble(error) {
	close(r.inSink)
	<-r.retried
}

// HTTP/2 asks for a connection under the lock of its pool, which all requests need.
func TestARetryDoesNotWaitForTheSink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &retrier{inSink: make(chan struct{}), retried: make(chan struct{})}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		Run[*corev1.PodList](ctx, r, Options{}, r)
		if diff := cmp.Diff([]string{"list", "Replace 1", "Watching"}, r.calls); diff != "" {
			t.Error(diff)
		}
	})
}
