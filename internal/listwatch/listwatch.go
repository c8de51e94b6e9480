// Package listwatch keeps a Sink current with one kind: it lists, watches, resumes, lists
// again and backs off. Unlike client-go's Reflector it stops at once, reports every
// failure, notices a restore of etcd, and makes its requests through the server's gate.
package listwatch

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/watchdog"
)

// Options configure a loop. The zero value suits a source.
type Options struct {
	LabelSelector, FieldSelector string
	// WatchList streams even short lists through the watch, if client-go's gate is on.
	WatchList bool
	// Small says that the objects are few or small, so that full pages of them are safe.
	Small bool
	// HeadOnly asks for no more of a list than its revision and its length. Replace gets no objects.
	HeadOnly bool
	// Bytes is the most that a list may hold, or zero for no limit. It keeps pages short enough.
	Bytes int64
	// OnlyPages reports continue tokens that keep expiring, instead of asking for all objects at once.
	OnlyPages bool
	// PageSize is shared by the loops of one kind, which learn in it what first page to ask
	// for. It may be nil.
	PageSize *atomic.Int32
	// Server stands for the server of a client that does not show which it has.
	Server string
	// Class is that of the first list. Later requests are repairs, unless it is Urgent.
	Class gate.Class
	// Serial is that of a new key.
	Serial uint64
	// Failures counts the attempts that failed before this loop began.
	Failures int
	// Pulse records the progress of the first list. It may be nil.
	Pulse *watchdog.Pulse

	// The functions below may be nil.

	// Queued is called when the first list has to wait for its turn.
	Queued func()
	// Listing is called when a list begins, or begins again.
	Listing func()
	// Listed is called before Replace, and says whether the server's data has gone back in time.
	// A loop that has it makes its own check of that after an outage. The list's revision is zero
	// for a fake, whose objects have whatever versions a test has given them.
	Listed func(revision uint64, followsRestore bool)
	// Seen returns the highest revision that the Sink has from other lists. A restore may go back
	// below that, and still not below the watch.
	Seen func() uint64
	// Summed is called before Replace too, and changes nothing about the loop.
	Summed func(Summary)
}

// A Summary describes a complete list.
type Summary struct {
	// Revision is zero for a fake, and for a server whose versions are not numbers.
	Revision uint64
	// Length is set only with Options.HeadOnly. It is -1 if the server does not say, as for a selector.
	Length int64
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
	member *gate.Member

	attempt *attempt                // nil between two
	cancel  context.CancelCauseFunc // ends the present attempt's requests
	checks  sync.WaitGroup          // of the present attempt

	version string    // the latest that the Sink has; a fake's lists have none
	host    string    // where the latest request went, if its transport said
	sentAt  time.Time // of the latest request
	lostAt  time.Time // when the latest watch ended

	delay    backoff.Backoff
	failures int32 // attempts in a row that ended badly
	pollAt   int32 // the number of those from which a list is tried in place of a watch
	badEnds  uint8 // watches in a row that ended with an error at the present version
	expiries uint8 // lists in a row whose continue token has expired
	timeouts uint8 // how often the patience has doubled

	isOneList   bool // no watch is to follow
	isReal      bool // a transport has answered, so the client is no fake
	mustList    bool // the next attempt cannot resume
	isResumed   bool // the latest attempt did
	canStream   bool // client-go's gate is on, and the server has not refused a watch-list
	isLong      bool // the list has had more than one page
	wasRestored bool // the next list follows a restore
	inOutage    bool // the last attempt found the server unavailable
	wasSlow     bool // its last request took as long as a retry does
	isUnsteady  bool // watches open and then fail, so opening one proves nothing

	isHeld        atomic.Bool // something holds back a watch's answer until its first event
	avoidsObjects atomic.Bool // the first object of a list cannot be read, and is not needed
	owesCheck     atomic.Bool // the server may have been restored since the last list

	mu        sync.Mutex // a request's timers and trace tell the Sink too
	health    health
	hasSynced bool // the Sink has been told Watching
}

// Run feeds sink until ctx ends. No call to client or sink outlives it.
func Run[L runtime.Object, I any](ctx context.Context, client Client[L], opts Options, sink Sink[I]) {
	newLoop(client, opts, sink).run(ctx)
}

// List is Run without the watch. It blocks until sink has had one whole list, or ctx ends.
func List[L runtime.Object, I any](ctx context.Context, client Client[L], opts Options, sink Sink[I]) {
	l := newLoop(client, opts, sink)
	l.isOneList = true
	l.run(ctx)
}

// Prepare returns Run with its arguments bound. They then take no room on the stack that waits for events.
func Prepare[L runtime.Object, I any](client Client[L], opts Options, sink Sink[I]) (run func(context.Context)) {
	return newLoop(client, opts, sink).run
}

func newLoop[L runtime.Object, I any](client Client[L], opts Options, sink Sink[I]) *loop[L, I] {
	l := &loop[L, I]{client: client, opts: opts, sink: sink, mustList: true}
	l.succeeded()
	return l
}

func (l *loop[L, I]) run(ctx context.Context) {
	defer l.leave()
	for ctx.Err() == nil && (l.mustList || !l.isOneList) {
		l.attempt = l.begin(ctx)
		for l.attempt.events != nil {
			l.attempt.events.Await()
			l.passOn(ctx)
		}
		l.end(ctx)
	}
}

// join begins each attempt. A loop whose server was unknown moves to the gate of the one that
// it has reached.
func (l *loop[L, I]) join(ctx context.Context) {
	switch {
	case l.member == nil:
		address := addressOf(l.client)
		address.Server = cmp.Or(address.Server, l.opts.Server)
		l.member = gate.Join(ctx, address)
		l.canStream = features.FeatureGates().Enabled(features.WatchListClient)
	case l.host != "" && l.member.Address().Server == "":
		l.wasRestored = l.member.TakeRestored() || l.wasRestored
		l.member.Leave()
		l.member = gate.Join(ctx, gate.Address{Server: l.host})
	}
	l.member.OnRestore(l.cancel)
	l.wasRestored = l.member.TakeRestored() || l.wasRestored
}

// leave also ends an attempt whose goroutine the Sink has ended.
func (l *loop[L, I]) leave() {
	if l.attempt != nil {
		l.release()
	}
	if l.member != nil {
		l.member.Leave()
	}
}

// connectAside makes the requests on a goroutine of their own. They grow a stack
// for good, and the caller is to wait for events on a small one.
func (l *loop[L, I]) connectAside(ctx, requests context.Context) (w watch.Interface, err error) {
	connected := make(chan error)
	go panics.Guard(func() (err error) {
		l.join(requests)
		w, err = l.connect(requests)
		if err == nil {
			l.opened()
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

// connect returns a watch that goes on from what the Sink holds.
func (l *loop[L, I]) connect(ctx context.Context) (watch.Interface, error) {
	l.isResumed = !l.mustList && !l.wasRestored && l.version != ""
	if !l.isResumed {
		return l.listAndWatch(ctx)
	}
	w, err := l.resume(ctx)
	if err != nil && isWatchesAlone(err) && l.failures >= l.pollAt {
		l.poll(ctx)
	}
	return w, err
}

// opened follows each watch that the server has accepted.
func (l *loop[L, I]) opened() {
	if l.inOutage {
		l.inOutage = false
		l.member.Recovered()
	}
	if !l.isUnsteady {
		l.tell(healthy, nil)
	}
}

// turn returns the precedence of an attempt's first request.
func (l *loop[L, I]) turn() gate.Request {
	r := gate.Request{Class: l.opts.Class, Serial: l.opts.Serial, Failures: l.opts.Failures + int(l.failures)}
	if l.failures == 0 {
		r.Pulse = l.opts.Pulse
	}
	if l.failures == 1 && l.is(healthy) { // an expired watch has done nothing wrong
		r.Failures = 0
	}
	return r
}

func (l *loop[L, I]) narrow(opts metav1.ListOptions) metav1.ListOptions {
	opts.LabelSelector = l.opts.LabelSelector
	opts.FieldSelector = l.opts.FieldSelector
	return opts
}

// list makes one request. A loop that needs no objects does without them from when they have failed it.
func (l *loop[L, I]) list(ctx context.Context, opts metav1.ListOptions) (L, error) {
	opts = l.narrow(opts)
	if !l.avoidsObjects.Load() {
		page, err := l.client.List(ctx, opts)
		if err == nil || !l.opts.HeadOnly || ctx.Err() != nil || IsOutage(err) || isRefusal(err) {
			return page, err
		}
	}
	opts.FieldSelector = "metadata.namespace=-" // no namespace has that name
	page, err := l.client.List(ctx, opts)
	l.avoidsObjects.Store(err == nil)
	return page, err
}

// callIfSet calls one of the functions of Options.
func callIfSet(f func()) {
	if f != nil {
		f()
	}
}
