package lifecycle

// How the package fits together:
//
// An entry (entry.go) holds whether a key is desired, and its current run (run.go). A run has a
// unit (unit.go) for each subscriber, and each attempt of a unit gets a new Scope (scope.go).
//
// Every change takes the same path. It takes the Lifecycle's one lock, and changes an entry. The
// reconciler (reconciler.go) then decides the key's next steps, and the pacer (pacer.go) when it may
// start. The dispatcher (dispatcher.go) calls user code on other goroutines, without the lock, and
// each outcome is the next change.
//
// The files named offboarding*.go matter only if a source offboards, and log*.go only with a Logger.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/problems"
)

// A Lifecycle starts and stops its subscribers as keys come and go. Its methods
// are safe for concurrent use, also from callbacks.
type Lifecycle[K comparable] struct {
	id   lifecycleID
	opts Options // fixed, except Standby, which mu guards
	root root[K]
	wake chan struct{} // tells Run's loop to look again
	// workers runs starts, cleanups, departure steps, observers and the source. Each Scope waits
	// for its own goroutines.
	workers errgroup.Group

	// mu guards everything below, and all entries, runs and units. The unexported methods of all
	// these are called with it held, unless they take it themselves or their comment says otherwise.
	// subscribers, log, base and runDone are fixed once Run begins, and may then be read without it.
	mu          sync.Mutex
	stage       stage
	subscribers []registration[K] // dependencies come first; fixed once Run begins
	entries     map[K]*entry[K]
	elsewhere   map[K]bool // keys that other replicas hold
	unready     map[K]bool // desired keys that are neither Active nor Degraded; nil if there is none
	holdups     holdups[K]
	onElsewhere []func(K)
	aliases     []aliasIndex[K]
	lastSerial  uint64 // of the newest run
	pacer       pacer[K]
	alarms      alarms[K]
	progress

	observers       []*observer[K]
	log             *logger[K] // nil without a Logger
	activeMailboxes int        // those of observers and of the log that have a goroutine

	source        *claims.Space[K]   // nil without a source
	stopSource    context.CancelFunc // nil without a source
	sourceRunning bool
	sourceErr     error           // the sources' problems, joined with heldErr
	offboarding   *offboarding[K] // nil unless a source offboards
	heldErr       error           // why departures are held, if any are
	leaders       int             // calls of Lead that are under way

	base     context.Context // Run's values and the servers' gates, without its cancellation
	runDone  <-chan struct{} // closes when Run's context ends
	giveUpAt time.Time       // when Run stops waiting for the shutdown; zero before that begins
	runErr   error           // what Run will return
}

// A stage is how far a Lifecycle has come. It only moves forward.
type stage int

const (
	unstarted stage = iota
	running
	shuttingDown
)

// New returns a Lifecycle that does nothing until Run, which also reports
// invalid options.
func New[K comparable](opts Options) *Lifecycle[K] {
	l := &Lifecycle[K]{
		opts:      opts.withDefaults(),
		wake:      make(chan struct{}, 1),
		entries:   map[K]*entry[K]{},
		elsewhere: map[K]bool{},
		progress:  progress{ready: make(chan struct{}), shutdownBegun: make(chan struct{})},
	}
	l.pacer = pacer[K]{slots: l.opts.MaxConcurrentStarts, slotTime: startSlotTime}
	l.initRoot()
	if opts.Logger != nil {
		l.log = newLogger[K](opts.Logger)
	}
	return l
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
	var timeoutErr error
	finishedInTime := l.loop()
	if finishedInTime {
		// The workers return no errors. They hand their outcomes to the reconciler.
		_ = l.workers.Wait()
	} else {
		timeoutErr = l.giveUpShutdown()
	}
	l.lock()
	defer l.advanceAndUnlock()
	return problems.Join(l.runErr, timeoutErr)
}

// begin starts the root scope and the source. It fails only for a second Run. Invalid input
// begins the shutdown instead, which releases the calls that already wait.
func (l *Lifecycle[K]) begin(ctx context.Context, src Source[K]) error {
	// A context's methods may be user code, so they are called before the lock is taken.
	base := gate.NewContext(context.WithoutCancel(ctx))
	done := ctx.Done()

	l.lock()
	defer l.advanceAndUnlock()
	if l.stage != unstarted {
		return errors.New("lifecycle: Run was called twice")
	}
	l.stage = running
	l.base = base
	l.runDone = done
	l.root.begin(base)
	if err := l.validate(src); err != nil {
		l.runErr = err
		l.beginShutdown()
	}
	l.noticeShutdown()
	if l.stage != running {
		return nil
	}
	if src == nil {
		l.synced = true
	} else {
		l.dispatchSource(src)
	}
	return nil
}

// validate returns why l cannot run with src, which may be nil.
func (l *Lifecycle[K]) validate(src Source[K]) error {
	if err := l.opts.validate(); err != nil {
		return err
	}
	if src != nil && len(l.entries) > 0 {
		return fmt.Errorf("lifecycle: Add was called, but %w", ErrSourceOwned)
	}
	return problems.About("lifecycle", claims.Refusal(claims.ShapeOf(src)))
}

// lock takes l.mu, and begins the shutdown if Run's context has ended. So no caller starts
// anything in the moment before Run's loop wakes up.
//
// A caller that changes a key ends with advanceAndUnlock. Any other may unlock l.mu itself.
func (l *Lifecycle[K]) lock() {
	l.mu.Lock()
	l.noticeShutdown()
}

// advanceAndUnlock ends a change. It starts the keys and the departure steps that have a slot now,
// wakes the callers that wait, and releases l.mu.
func (l *Lifecycle[K]) advanceAndUnlock() {
	if l.stage == running {
		l.reviewHolds()
		l.admitStarts()
		l.admitSteps()
		l.signalProgress()
	}
	if l.onlyRootIsLeft() {
		l.stopRoot()
	}
	if l.hasShutDown() {
		l.wakeLoop()
	}
	l.mu.Unlock()
}
