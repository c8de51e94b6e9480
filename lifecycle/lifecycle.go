package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
)

// A Lifecycle starts and stops its subscribers as keys come and go. Its methods
// are safe for concurrent use, also from callbacks.
type Lifecycle[K comparable] struct {
	opts    Options
	workers errgroup.Group // starts, cleanups, observers and the source; each Scope waits for its own goroutines
	root    root[K]
	wake    chan struct{} // tells Run's loop to look again

	// mu guards everything below, and all entries, runs and units.
	mu          sync.Mutex
	stage       stage
	subscribers []registration[K] // dependencies come first; fixed once Run begins
	entries     map[K]*entry[K]
	elsewhere   map[K]bool // keys that other replicas hold
	unready     map[K]bool // desired keys that are neither Active nor Degraded; nil if there is none
	holdups     holdups[K]
	onElsewhere []func(K)
	aliases     []aliasIndex[K]
	runs        uint64 // ever made
	pacer       pacer[K]
	alarms      alarms[K]
	progress
	observers  []*observer[K]
	log        *logger[K] // nil without a Logger
	delivering int        // observers that have a goroutine

	source      *claims.Space[K] // nil without a source
	offboarding *offboarding[K]  // nil unless a source offboards
	leaders     int              // calls of Lead

	base          context.Context // Run's values and the servers' gates, without its cancellation
	runDone       <-chan struct{}
	stopSource    context.CancelFunc // nil without a source
	sourceRunning bool
	sourceErr     error // with heldErr
	heldErr       error
	giveUpAt      time.Time
	runErr        error
}

type stage int

const (
	unstarted stage = iota
	running
	shuttingDown
)

type registration[K comparable] struct {
	Subscriber[K]
	name       string
	after      []int
	dependants []int
	prepares   bool // it alone does not make a key served
}

// New returns a Lifecycle that does nothing until Run, which also reports
// invalid options.
func New[K comparable](opts Options) *Lifecycle[K] {
	l := &Lifecycle[K]{
		opts:      opts.withDefaults(),
		wake:      make(chan struct{}, 1),
		entries:   map[K]*entry[K]{},
		elsewhere: map[K]bool{},
		progress:  progress{ready: make(chan struct{}), closing: make(chan struct{})},
	}
	l.pacer = pacer[K]{slots: l.opts.MaxConcurrentStarts, slotTime: slotTime}
	l.initRoot()
	if opts.Logger != nil {
		l.log = newLogger[K](opts.Logger)
	}
	return l
}

// Register adds a subscriber. For each key it starts once the subscribers
// named in after are up, and stops before they do. Register those first, and
// all of them before Run.
func (l *Lifecycle[K]) Register(name string, s Subscriber[K], after ...string) error {
	if err := l.register(name, s, after); err != nil {
		return fmt.Errorf("lifecycle: register %q: %w", name, err)
	}
	if b, ok := s.(Binder[K]); ok {
		b.Bind(l)
	}
	return nil
}

func (l *Lifecycle[K]) register(name string, s Subscriber[K], after []string) error {
	l.lock()
	defer l.advanceAndUnlock()
	find := func(name string) int {
		return slices.IndexFunc(l.subscribers, func(r registration[K]) bool { return r.name == name })
	}
	switch {
	case name == "":
		return errors.New("the name is empty")
	case isNil(s):
		return errors.New("the subscriber is nil")
	case l.stage != unstarted:
		return errors.New("subscribers must be registered before Run")
	case find(name) >= 0:
		return errors.New("duplicate subscriber name")
	}
	r := registration[K]{Subscriber: s, name: name, prepares: claims.OnlyPrepares(s)}
	for _, dependency := range after {
		i := find(dependency)
		if i < 0 {
			return fmt.Errorf("unknown subscriber %q; register it first", dependency)
		}
		r.after = append(r.after, i)
	}
	for _, i := range r.after {
		l.subscribers[i].dependants = append(l.subscribers[i].dependants, len(l.subscribers))
	}
	l.subscribers = append(l.subscribers, r)
	for _, e := range l.entries { // keys that Add asked for before Run
		e.run.units = append(e.run.units, unit[K]{})
		l.reconcile(e)
	}
	return nil
}

// isNil also sees a nil StartFunc or pointer, which would panic for every key.
func isNil[K comparable](s Subscriber[K]) bool {
	v := reflect.ValueOf(s)
	return s == nil || (v.Kind() == reflect.Func || v.Kind() == reflect.Pointer) && v.IsNil()
}

// Run drives every key to its desired state until ctx ends or src fails, then
// stops them all with CauseShutdown. With a nil src, Add and Remove say what is
// desired. A Lifecycle runs once.
//
// Run returns nil after a clean shutdown, when all of its goroutines have
// returned. Otherwise the error holds the source's failure, the cleanups that
// failed during shutdown, and whatever outlasted Options.ShutdownTimeout.
func (l *Lifecycle[K]) Run(ctx context.Context, src Source[K]) error {
	if err := l.begin(ctx, src); err != nil {
		return err
	}
	var timedOut error
	if l.loop() {
		_ = l.workers.Wait() // workers hand their errors to the reconciler
	} else {
		timedOut = l.leftovers()
	}
	l.lock()
	defer l.advanceAndUnlock()
	return problems.Join(l.runErr, timedOut)
}

func (l *Lifecycle[K]) begin(ctx context.Context, src Source[K]) error {
	base, done := gate.NewContext(context.WithoutCancel(ctx)), ctx.Done()
	l.lock()
	defer l.advanceAndUnlock()
	if l.stage != unstarted {
		return errors.New("lifecycle: Run was called twice")
	}
	l.stage, l.base, l.runDone = running, base, done
	l.root.begin(base)
	err := l.opts.validate()
	if err == nil && src != nil && len(l.entries) > 0 {
		err = fmt.Errorf("lifecycle: Add was called, but %w", ErrSourceOwned)
	}
	if err == nil {
		err = problems.About("lifecycle", claims.Refusal(claims.ShapeOf(src)))
	}
	if err != nil {
		l.runErr = err
		l.beginShutdown()
	}
	l.noticeShutdown()
	switch {
	case l.stage != running:
	case src == nil:
		l.synced = true
	default:
		l.dispatchSource(src)
	}
	return nil
}

// lock also notices that Run's context has ended, so that no caller acts in
// the moment before Run's loop wakes up.
func (l *Lifecycle[K]) lock() {
	l.mu.Lock()
	l.noticeShutdown()
}

// advanceAndUnlock ends a change: it starts the keys that have room now, and wakes
// those who wait.
func (l *Lifecycle[K]) advanceAndUnlock() {
	if l.stage == running {
		l.reviewHolds()
		l.admit()
		l.admitSteps()
		l.signalProgress()
	}
	if l.keysHaveEnded() {
		l.stopRoot()
	}
	if l.finished() {
		l.wakeLoop()
	}
	l.mu.Unlock()
}

func (l *Lifecycle[K]) noticeShutdown() {
	if l.stage == running && signals.IsClosed(l.runDone) {
		l.beginShutdown()
	}
}

func (l *Lifecycle[K]) beginShutdown() {
	if l.stage != running {
		return
	}
	l.stage = shuttingDown
	l.giveUpAt = time.Now().Add(l.opts.ShutdownTimeout)
	close(l.closing)
	if l.stopSource != nil {
		l.stopSource() // first, so that a resolver is empty before any teardown
	}
	for _, e := range l.entries {
		l.unwant(e, stop{cause: CauseShutdown})
		e.hurry() // a cleanup in backoff gets its last try now
		l.reconcile(e)
	}
	l.wakeLoop()
}

func (l *Lifecycle[K]) keysHaveEnded() bool {
	return l.stage == shuttingDown && len(l.entries) == 0 && !l.sourceRunning
}

func (l *Lifecycle[K]) finished() bool { return l.keysHaveEnded() && l.root.ended && l.delivering == 0 }

func (l *Lifecycle[K]) leftovers() error {
	const most = 20
	var left []string
	for status := range l.All() {
		left = append(left, problems.Clip(errors.New(status.unfinished()), problems.MaxText/(most+5)))
	}
	slices.Sort(left)
	if len(left) > most {
		left = append(left[:most], fmt.Sprintf("and %d more keys", len(left)-most))
	}
	l.lock()
	defer l.advanceAndUnlock()
	if l.sourceRunning {
		left = append(left, "the source has not returned")
	}
	if l.delivering > 0 {
		left = append(left, "an observer has not returned")
	}
	if l.root.stopping && !l.root.ended {
		left = append(left, "the root scope has not stopped")
	}
	l.stopRoot() // a key that hangs must not keep the root's work going
	if len(left) == 0 {
		return nil
	}
	return fmt.Errorf("lifecycle: shutdown gave up after %v: %s", l.opts.ShutdownTimeout, strings.Join(left, "; "))
}
