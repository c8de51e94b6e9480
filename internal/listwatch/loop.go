package listwatch

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/panics"
)

// A loop is the state of one call of Run or List. It makes one attempt after another.
//
// The goroutine of run owns the plain fields, and lends them to the goroutine that connects while
// it waits for that. Timers, traces and checks run beside both.
type loop[L runtime.Object, I any] struct {
	client Client[L]
	opts   Options
	sink   Sink[I]
	filter labels.Selector // nil if every object is selected; see fake.go
	member *gate.Member    // nil until the first attempt

	attempt *attempt                // nil between two attempts
	cancel  context.CancelCauseFunc // ends the present attempt's requests
	checks  sync.WaitGroup          // the present attempt's checks for a restore

	version string    // the latest resource version that the Sink has; empty if the list had none
	host    string    // where the latest request went, if its transport said
	sentAt  time.Time // when the latest request was sent
	lostAt  time.Time // when the latest watch ended

	delay    backoff.Backoff
	failures int32 // attempts in a row that have failed
	pollAt   int32 // the number of failures from which a list follows a failed watch
	badEnds  uint8 // watches in a row that ended with an error at the present version
	expiries uint8 // lists in a row whose continue token has expired
	timeouts uint8 // requests that have timed out since the last list; each doubles the timeout

	isOneList   bool // no watch is to follow the list
	hasServer   bool // a transport has traced an answer; see fake.go
	mustList    bool // the next attempt cannot resume
	hasResumed  bool // the latest attempt began with a watch, and not with a list
	canStream   bool // client-go's feature gate is on, and the server has not refused a watch-list
	isLong      bool // a list has had more than one page
	wasRestored bool // the next list follows a restore of etcd
	inOutage    bool // the last attempt found the server unavailable
	wasSlow     bool // the latest request took as long as one of client-go's retries
	isProbing   bool // it has skipped its last backoff after a slow failure, to probe the server for all
	isFlapping  bool // watches open and then fail, so opening one proves nothing

	isHeld       atomic.Bool // a proxy holds back a watch's headers until its first event
	skipsObjects atomic.Bool // a HeadOnly list has failed on its first object, so it asks for none
	needsCheck   atomic.Bool // the server may have been restored since the last list or check

	// mu guards the fields below. It is held while the Sink receives the health, because timers and
	// traces report that too.
	mu        sync.Mutex
	health    health
	hasSynced bool // Sink.Watching has been called
}

func newLoop[L runtime.Object, I any](client Client[L], opts Options, sink Sink[I]) *loop[L, I] {
	l := &loop[L, I]{client: client, opts: opts, sink: sink, filter: filterFor(opts), mustList: true}
	l.resetBackoff()
	return l
}

// run makes attempts until ctx ends, or until a loop without a watch has its list. An idle watch
// waits in Await, so this function must keep a small frame.
func (l *loop[L, I]) run(ctx context.Context) {
	defer l.leaveGate()
	for ctx.Err() == nil && !l.hasFinished() {
		l.attempt = l.begin(ctx)
		for l.attempt.events != nil {
			l.attempt.events.Await()
			l.deliver(ctx)
		}
		l.end(ctx)
	}
}

// hasFinished reports whether the loop was to list only once, and has done so.
func (l *loop[L, I]) hasFinished() bool { return l.isOneList && !l.mustList }

// joinGate makes the loop a member of its server's gate, at the beginning of each attempt. A loop
// whose server was unknown moves to the gate of the one that its last request reached.
func (l *loop[L, I]) joinGate(ctx context.Context) {
	switch {
	case l.member == nil:
		address := addressOf(l.client)
		address.Server = cmp.Or(address.Server, l.opts.Server)
		l.member = gate.Join(ctx, address)
		l.canStream = features.FeatureGates().Enabled(features.WatchListClient)
	case l.host != "" && l.member.Address().Server == "":
		l.takeRestored()
		l.member.Leave()
		l.member = gate.Join(ctx, gate.Address{Server: l.host})
	}
	l.member.OnRestore(l.cancel)
	l.takeRestored()
}

// takeRestored notes a restore of etcd that has been announced at the gate.
func (l *loop[L, I]) takeRestored() {
	if l.member.TakeRestored() {
		l.wasRestored = true
	}
}

// leaveGate cleans up after run. An attempt is still open if the Sink has ended the goroutine, as
// testing.T.Fatal does.
func (l *loop[L, I]) leaveGate() {
	if l.attempt != nil {
		l.release()
	}
	if l.member != nil {
		l.member.Leave()
	}
}

// connectOnNewGoroutine calls connect, and blocks until that has returned. Requests grow a stack
// for good, and the caller is to wait for events on a small one. If ctx ends first, it cancels
// requests.
func (l *loop[L, I]) connectOnNewGoroutine(ctx, requests context.Context) (w watch.Interface, err error) {
	connected := make(chan error)
	connect := func() (err error) {
		l.joinGate(requests)
		w, err = l.connect(requests)
		if err == nil {
			l.watchOpened()
		}
		return err
	}
	go panics.Guard(connect, func(err error) { connected <- err })
	select {
	case err = <-connected:
	case <-ctx.Done():
		l.cancel(context.Cause(ctx))
		err = <-connected
	}
	// There are both a watch and an error if the Sink has panicked in watchOpened.
	if err != nil && w != nil {
		w.Stop()
	}
	return w, err
}

// connect returns a watch that goes on from what the Sink holds. It lists first, unless it can resume.
func (l *loop[L, I]) connect(ctx context.Context) (watch.Interface, error) {
	l.hasResumed = !l.mustList && !l.wasRestored && l.version != ""
	if !l.hasResumed {
		return l.listAndWatch(ctx)
	}
	w, err := l.resume(ctx)
	if err != nil && mayAffectOnlyWatches(err) && l.failures >= l.pollAt {
		l.poll(ctx)
	}
	return w, err
}

// watchOpened tells the gate and the Sink that the server has accepted a watch.
func (l *loop[L, I]) watchOpened() {
	if l.inOutage {
		l.inOutage = false
		l.member.Recovered()
	}
	if !l.isFlapping {
		l.report(healthy, nil)
	}
}

// priority returns how an attempt's first request ranks at the gate.
func (l *loop[L, I]) priority() gate.Request {
	r := gate.Request{Class: l.opts.Class, Serial: l.opts.Serial, Failures: l.opts.Failures + int(l.failures)}
	if l.failures == 0 {
		r.Pulse = l.opts.Pulse
	}
	// One failure that was not worth reporting, such as an expired watch, carries no penalty.
	if l.failures == 1 && l.healthIs(healthy) {
		r.Failures = 0
	}
	return r
}

func (l *loop[L, I]) withSelectors(opts metav1.ListOptions) metav1.ListOptions {
	opts.LabelSelector = l.opts.LabelSelector
	opts.FieldSelector = l.opts.FieldSelector
	return opts
}
