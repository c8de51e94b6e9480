// Package listwatch keeps a Sink current with one kind: it lists, watches,
// resumes, lists again and backs off. Unlike client-go's Reflector it stops at
// once, reports every failure, and lets a scheduler admit its requests.
package listwatch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/scheduler"
)

// Thousands of watches break together, so their retries skip the two shortest delays.
const firstBackoff backoff.Backoff = 2

// The server ends a watch within ten minutes. One that is older has lost its server.
const longestWatch = 11 * time.Minute

var errHungUp = errors.New("the connection closed without an answer")

// Client is the part of a typed, dynamic or metadata client that is needed.
type Client[L runtime.Object] interface {
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// Options configure a loop. The zero value works.
type Options struct {
	LabelSelector, FieldSelector string
	// WatchList streams lists through the watch, if client-go's gate is on.
	WatchList bool
	// Scheduler defaults to one for this loop alone.
	Scheduler *scheduler.Scheduler
	// First is the precedence of the first list.
	First scheduler.Request
	// Queued is called when a request has to wait for its turn. It may be nil.
	Queued func() (over func())
	// Paging is called when a list turns out to have a second page. It may be nil.
	Paging func() (over func())
}

// A Sink receives objects and the watch's health, one call at a time. I is the
// form in which it wants a list's objects to be held until the list is complete.
type Sink[I any] interface {
	// Keep must change nothing, as it alone may overlap with Trouble.
	Keep(obj runtime.Object) I
	Replace(list []I)
	Put(obj runtime.Object)
	Delete(obj runtime.Object)
	// Watching says that the last list is in and a watch follows it. It ends
	// any trouble, and comes again after each.
	Watching()
	Trouble(err error)
}

type loop[L runtime.Object, I any] struct {
	client Client[L]
	opts   Options
	sink   Sink[I]

	cancel   context.CancelCauseFunc // ends the present attempt's requests
	version  string                  // to resume from; empty if the next attempt must list
	failures int                     // attempts in a row that ended badly
	timeouts int                     // how often the deadline has doubled
	unsteady bool                    // watches open and then fail, so opening one proves nothing

	mu     sync.Mutex // a request's timers and trace tell the Sink too
	health health
}

// Run feeds sink until ctx ends. No call to client or sink outlives it.
func Run[L runtime.Object, I any](ctx context.Context, client Client[L], opts Options, sink Sink[I]) {
	ctx = logr.NewContext(ctx, logr.Discard()) // what client-go would print reaches the user through sink
	opts.WatchList = opts.WatchList && features.FeatureGates().Enabled(features.WatchListClient)
	if opts.Scheduler == nil {
		opts.Scheduler = &scheduler.Scheduler{}
	}
	l := &loop[L, I]{client: client, opts: opts, sink: sink}
	for delay := firstBackoff; ctx.Err() == nil; {
		lasted, err := l.attempt(ctx)
		if err == nil || lasted >= backoff.Stable {
			delay, l.failures, l.unsteady = firstBackoff, 0, false
		}
		if err != nil && ctx.Err() == nil {
			retryAfter, _ := apierrors.SuggestsClientDelay(err)
			l.failed(err, lasted >= 0)
			backoff.Sleep(ctx, delay.Next()+min(time.Duration(retryAfter)*time.Second, 5*time.Minute))
		}
	}
}

// attempt returns how long the watch was open, or -1.
func (l *loop[L, I]) attempt(ctx context.Context) (lasted time.Duration, err error) {
	// Not a child of ctx, which would keep a map of children for the watch's life.
	requests, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	l.cancel = cancel
	defer cancel(nil)
	w, err := l.connectAside(ctx, requests)
	if err != nil {
		return -1, err
	}
	began := time.Now()
	err = panics.Catch(func() error {
		defer w.Stop()
		return l.follow(ctx, w)
	})
	return time.Since(began), err
}

// connectAside makes the requests on a goroutine of their own. They grow a stack
// for good, and the caller is to wait for events on a small one.
func (l *loop[L, I]) connectAside(ctx, requests context.Context) (w watch.Interface, err error) {
	connected := make(chan error)
	go panics.Guard(func() (err error) {
		if w, err = l.connect(requests); err == nil && !l.unsteady {
			l.tell(healthy, nil)
		}
		return err
	}, func(err error) { connected <- err })
	select {
	case err = <-connected:
	case <-ctx.Done():
		l.cancel(context.Cause(ctx))
		err = <-connected
	}
	if err != nil && w != nil { // the Sink has panicked
		w.Stop()
	}
	return w, err
}

// failed decides whether to resume or to list, and whether err is worth telling.
func (l *loop[L, I]) failed(err error, inWatch bool) {
	l.failures++
	var status apierrors.APIStatus
	throttled, expired := apierrors.IsTooManyRequests(err), IsExpired(err)
	refused := errors.As(err, &status) && status.Status().Code < 500 && !throttled
	if expired || refused || errors.Is(err, errHungUp) || isTooLarge(err) || errors.Is(err, panics.Err) || inWatch && !throttled && l.failures > 1 {
		l.version = ""
	}
	switch {
	case expired && l.failures <= 3: // a new list is all that it takes
	case inWatch && l.failures == 1 && !throttled && !isTooLarge(err): // as when a server goes away
	default:
		l.unsteady = l.unsteady || inWatch && !expired
		l.tell(failing, err)
	}
}

// follow returns nil if the watch ended in the ordinary way, or ctx did.
func (l *loop[L, I]) follow(ctx context.Context, w watch.Interface) error {
	began, from, events := time.Now(), l.version, w.ResultChan()
	var proven, overdue <-chan time.Time
	if from != "" { // a fake ends no watch
		overdue = time.After(longestWatch)
	}
	if l.unsteady {
		proven = time.After(SlowAfter)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-overdue:
			return nil
		case <-proven:
			l.unsteady = false
			l.tell(healthy, nil)
		case event, open := <-events:
			if !open && time.Since(began) < time.Second && l.version == from {
				return fmt.Errorf("failed to watch: %w", errHungUp)
			} else if !open {
				return nil
			}
			obj, err := objectOf(event)
			if err != nil {
				return fmt.Errorf("the watch ended: %w", err)
			}
			switch event.Type {
			case watch.Added, watch.Modified:
				l.sink.Put(event.Object)
			case watch.Deleted:
				l.sink.Delete(event.Object)
			}
			if l.version != "" { // else the list had none, as a fake's has not
				l.version = obj.GetResourceVersion()
			}
		}
	}
}

func objectOf(event watch.Event) (metav1.Object, error) {
	if event.Type == watch.Error {
		return nil, apierrors.FromObject(event.Object)
	}
	if gvk := event.Object.GetObjectKind().GroupVersionKind(); isTable(gvk) {
		return nil, errTable
	}
	return meta.Accessor(event.Object)
}

func (l *loop[L, I]) watchOptions() metav1.ListOptions {
	timeout := 300 + rand.Int64N(300) //nolint:gosec // so that watches that began together end apart
	return l.narrow(metav1.ListOptions{ResourceVersion: l.version, AllowWatchBookmarks: true, TimeoutSeconds: &timeout})
}

func (l *loop[L, I]) narrow(opts metav1.ListOptions) metav1.ListOptions {
	opts.LabelSelector, opts.FieldSelector = l.opts.LabelSelector, l.opts.FieldSelector
	return opts
}

// IsExpired reports whether err only asks for a new list, and so is no trouble.
func IsExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }
