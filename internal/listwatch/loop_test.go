package listwatch

import (
	"context"
	"errors"
	"net/http/httptrace"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/panics"
)

// longestPause returns the longest time between two of the requests, or since the last.
func longestPause(requests []time.Time) (longest time.Duration) {
	for i, at := range append(requests[1:], time.Now()) {
		longest = max(longest, at.Sub(requests[i]))
	}
	return longest
}

func TestAHealthyWatchStaysQuiet(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts Options) {
		s := &script{watch: func(streaming bool) (watch.Interface, error) {
			modified := watch.Event{Type: watch.Modified, Object: pod()}
			deleted := watch.Event{Type: watch.Deleted, Object: pod()}
			return working(streaming, modified, deleted), nil
		}}
		// A server keeps a watch open for at most ten minutes.
		s.runFor(10*time.Minute, opts)
		want := []string{"list", "Replace 1", "watch", "Watching", "Put", "Delete"}
		if opts.WatchList {
			want = []string{"watch", "Replace 1", "Watching", "Put", "Delete"}
		}
		assert.Equal(t, want, s.calls)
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
				took := s.runFor(10*time.Minute, opts)
				assert.Equal(t, 0, took, "the time that the stop took")
				if !c.want(s.trouble) {
					t.Errorf("the trouble is %v", s.trouble)
				}
				if len(s.requests) > 150 {
					t.Errorf("%d watch requests in 10 minutes", len(s.requests))
				}
				if pause := longestPause(s.requests); pause > 30*time.Second {
					t.Errorf("retries were %v apart", pause)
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
		if pause := longestPause(lists); pause > 30*time.Second {
			t.Errorf("lists were %v apart, which is more than the error promises", pause)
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
			list: func(ctx context.Context) error {
				<-ctx.Done()
				return ctx.Err()
			},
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
		s := &script{list: func(context.Context) error {
			time.Sleep(3 * time.Second)
			return nil
		}}
		took := s.runFor(time.Second, Options{})
		assert.Equal(t, 2*time.Second, took, "the time that the stop took")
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
		assert.Equal(t, []string{"list", "Replace 1", "Watching"}, r.calls)
	})
}

func TestOneQuickFailureDoesNotEndTheProbesOfAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tries := 0
		s := &script{watch: func(bool) (watch.Interface, error) {
			tries++
			// client-go mostly waits for a second before it gives up on a connection that was closed.
			if tries%10 != 0 {
				time.Sleep(time.Second)
			}
			return watch.NewEmptyWatch(), nil
		}}
		s.runFor(5*time.Minute, Options{})
		assert.AtMost(t, 2*time.Second, longestPause(s.requests), "the longest time between two probes")
	})
}
