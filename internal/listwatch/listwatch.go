// Package listwatch runs a client-go Reflector so that it stops at once and
// says what is wrong, neither of which it does by itself during an outage.
package listwatch

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
)

const (
	// SlowAfter is when a request without an answer is reported. client-go
	// retries cut connections and 429s ten times before it returns an error.
	SlowAfter = 5 * time.Second
	// Thousands of watches break together, so their retries skip the two
	// shortest delays.
	firstBackoff backoff.Backoff = 2
)

// ErrSlow is reported for a request that has not failed, but is taking long.
var ErrSlow = fmt.Errorf("no answer from the API server for %v", SlowAfter)

var (
	errNoWatchList = errors.New("watch-list is off")
	errHungUp      = errors.New("failed to watch: the connection closed without an answer")
	errUnsteady    = errors.New("the watch keeps ending with an error")
)

// Client is the part of a typed, dynamic or metadata client that is needed.
type Client[L runtime.Object] interface {
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// Options narrow the requests.
type Options struct {
	LabelSelector, FieldSelector string
	// WatchList lets the Reflector stream its lists, if client-go's gate is on.
	WatchList bool
	// Current makes the first list as recent as the server can give, for a Sink
	// that holds objects already and must not go back in time.
	Current bool
}

// A Sink hears of objects and of the watch's health, one call at a time.
type Sink interface {
	Put(obj runtime.Object)
	Delete(obj runtime.Object)
	Replace(objs []runtime.Object)
	// Watching says that the last list is in and a watch follows it. It ends
	// any trouble, and comes again after each.
	Watching()
	Trouble(err error)
}

// Run feeds sink until ctx ends. No call to client or sink outlives it.
func Run[L runtime.Object](ctx context.Context, client Client[L], opts Options, sink Sink) {
	// What client-go would print to stderr reaches the user through sink.
	ctx = logr.NewContext(ctx, logr.Discard())
	s := &session[L]{client: client, opts: opts, sink: sink}
	defer s.close()
	reflector := cache.NewReflectorWithOptions(s, nil, store[L]{s}, cache.ReflectorOptions{
		Name:            "tenure",
		TypeDescription: "objects",
		ResyncPeriod:    noResync,
		Clock:           &interruptibleClock{ctx: ctx, sleeping: s.backingOff},
	})
	delay := firstBackoff
	for ends := 1; ; ends++ {
		began := time.Now()
		err := panics.Catch(func() error { return reflector.ListAndWatchWithContext(ctx) })
		if ctx.Err() != nil {
			return
		}
		s.streamEnded()
		if time.Since(began) >= backoff.Stable {
			delay, ends = firstBackoff, 1
		}
		switch {
		case err != nil && (!IsExpired(err) || ends > 3): // new lists have not helped
			s.trouble(err)
		case ends > 3 && s.isHealthy(): // the Reflector swallows errors inside a watch
			s.trouble(errUnsteady)
		}
		if !backoff.Sleep(ctx, delay.Next()) {
			return
		}
	}
}

// A session is the Reflector's ListerWatcher. The Reflector lists on a
// goroutine of its own, but waits for it unless it is being stopped.
type session[L runtime.Object] struct {
	client    Client[L]
	opts      Options
	sink      Sink
	streaming bool   // the open watch began as a watch-list
	refused   bool   // the last watch request failed, and the Sink knows
	answered  func() // set while a watch-list's first objects are awaited

	telling       sync.Mutex // a request's timer and its trace tell the Sink too
	told, healthy bool

	mu     sync.Mutex
	closed bool
	lists  sync.WaitGroup
}

func (s *session[L]) ListWithContext(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil, context.Canceled
	}
	s.lists.Add(1)
	s.mu.Unlock()
	defer s.lists.Done()
	s.streamEnded()
	defer s.reportIfSlow()()
	s.streaming = false
	if s.opts.Current && opts.ResourceVersion == "0" {
		opts.ResourceVersion = ""
	}
	return s.client.List(ctx, s.narrow(opts))
}

func (s *session[L]) WatchWithContext(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	s.streamEnded()
	s.refused = false
	s.streaming = opts.SendInitialEvents != nil && *opts.SendInitialEvents
	if s.streaming && !s.opts.WatchList {
		return nil, errNoWatchList // client-go v0.34 does not ask first
	}
	w, err := func() (watch.Interface, error) {
		defer s.reportIfSlow()()
		ctx, returned := s.syncOnceSent(ctx)
		defer returned()
		return s.client.Watch(ctx, s.narrow(opts))
	}()
	switch {
	case ctx.Err() != nil:
	case utilnet.IsConnectionRefused(err) || apierrors.IsTooManyRequests(err):
		s.refused = true
		s.trouble(fmt.Errorf("failed to watch: %w", err)) // the Reflector retries these in silence
	case err != nil:
	case reflect.TypeOf(w) == reflect.TypeOf(watch.NewEmptyWatch()):
		s.trouble(errHungUp) // client-go's stand-in for an EOF or a timeout
	case s.streaming:
		s.answered = s.reportIfSlow()
	default:
		s.watching()
	}
	return w, err
}

// List and Watch complete cache.ListerWatcher; the Reflector prefers the above.

func (s *session[L]) List(opts metav1.ListOptions) (runtime.Object, error) {
	return s.ListWithContext(context.Background(), opts)
}

func (s *session[L]) Watch(opts metav1.ListOptions) (watch.Interface, error) {
	return s.WatchWithContext(context.Background(), opts)
}

func (s *session[L]) IsWatchListSemanticsUnSupported() bool { return !s.opts.WatchList }

func (s *session[L]) narrow(opts metav1.ListOptions) metav1.ListOptions {
	opts.LabelSelector, opts.FieldSelector = s.opts.LabelSelector, s.opts.FieldSelector
	return opts
}

func (s *session[L]) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.lists.Wait()
	s.streamEnded()
}

// IsExpired reports whether err only asks for a new list, and so is no trouble.
func IsExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }
