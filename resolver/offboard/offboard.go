// Package offboard wraps a source so that every departure of a key is finished: a
// deselected key drains before it stops, and a record of each key outlives the process.
//
//	source, err := offboard.New(resolver.Namespaces(namespaces, selector), offboard.Options[string]{
//		Records: client.CoreV1().ConfigMaps("my-system"), Name: "my-app",
//		Drain:    removeFinalizers,
//		Departed: deleteBucket,
//	})
//
// Wrap the union of all your sources, as a key that is also wanted outside would run
// through its departure. For several replicas, give the result directly to shard.New.
// A key that has departed stops under either lifecycle.RemovalStrategy.
//
// A key that leaves and returns before that has been recorded has not departed. A key
// that the source is unsure of, as when an object of resolver.FromObjects has failed
// since boot, neither drains nor departs unless it was deleted. A record that this
// replica's source has never seen is left alone for a minute, because another replica's
// watch may be ahead.
package offboard

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// A Reason says how a key left.
type Reason string

const (
	// Deselected means that the key is no longer wanted, and may well still exist. It
	// is also the reason when the source cannot tell.
	Deselected Reason = "deselected"
	// Deleted means that the source knows the key to be gone.
	Deleted Reason = "deleted"
	// Replaced means that the key is wanted at another version.
	Replaced Reason = "replaced"
)

// A Departure is one key's leaving.
type Departure[K comparable] struct {
	Key K
	// Version is the one that left.
	Version string
	Reason  Reason
	// DrainTimedOut says that the key was stopped before its drain had finished.
	DrainTimedOut bool
}

// Records is the part of a ConfigMap client that is needed.
type Records interface {
	Get(ctx context.Context, name string, opts metav1.GetOptions) (*corev1.ConfigMap, error)
	List(ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
	Create(ctx context.Context, obj *corev1.ConfigMap, opts metav1.CreateOptions) (*corev1.ConfigMap, error)
	Update(ctx context.Context, obj *corev1.ConfigMap, opts metav1.UpdateOptions) (*corev1.ConfigMap, error)
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
}

// Options configure New. Set Drain, Departed or both. Each is called for many keys at
// once, and must return when its context ends, as it does at a handover or shutdown.
type Options[K comparable] struct {
	// Records keeps a ConfigMap for each key, in the program's own namespace. A key is
	// recorded before it first starts, and must survive encoding/json. Without Records,
	// a departure ends with the process or a handover.
	Records Records
	// Name tells this program's records from others'. It is required with Records, and
	// must be a DNS label.
	Name string

	// Drain is called when a key is deselected. The key runs on, marked as draining,
	// until Drain returns nil. An error shows in status and is retried. If the key is
	// selected again or deleted, ctx ends, and so does the drain.
	Drain func(ctx context.Context, key K) error
	// DrainTimeout stops a key that has been draining for so long, restarts included.
	// The default is to wait for ever.
	DrainTimeout time.Duration

	// Departed is called at least once for each departure, after the key has stopped,
	// and again with backoff until it returns nil. The key does not start meanwhile.
	// It is never called for a shutdown or a handover, or before the source has synced.
	Departed func(ctx context.Context, d Departure[K]) error
}

// requestsAtOnce keeps the first start of many keys from flooding the server.
const requestsAtOnce = 8

// An offboarder has two halves. intake.go takes the wrapped source's keys, and offers
// every key that is wanted or has a record. share.go takes back those that this replica
// holds, and steps.go does their work. Between the halves may be a shard source.
//
// Locks are taken in the order offering, the shard source's, mu, the Lifecycle's.
type offboarder[K comparable] struct {
	source lifecycle.Source[K]
	opts   Options[K]
	ran    atomic.Bool

	ctx      context.Context // Run's
	fail     context.CancelCauseFunc
	offers   lifecycle.Sink[K]
	out      lifecycle.StagingSink[K]
	requests chan struct{}
	synced   chan struct{} // the source has
	workers  sync.WaitGroup

	offering sync.Mutex // keeps the calls of offers in order, and guards troubles
	troubles problems.Set

	mu      sync.Mutex
	tenants map[K]*tenant[K]
	byName  map[string]*tenant[K] // of their records
	damaged map[string]bool
	stale   bool // the source reports trouble
	unsure  func(K) bool
}

// New returns a source that wants what source wants, and finishes each departure.
func New[K comparable](source lifecycle.Source[K], opts Options[K]) (lifecycle.Source[K], error) {
	switch invalid := validation.IsDNS1123Label(opts.Name); {
	case source == nil:
		return nil, errors.New("offboard: the source is nil")
	case opts.Drain == nil && opts.Departed == nil:
		return nil, errors.New("offboard: set Options.Drain, Options.Departed or both")
	case opts.DrainTimeout < 0:
		return nil, errors.New("offboard: Options.DrainTimeout is negative")
	case opts.Records == nil && opts.Name != "":
		return nil, errors.New("offboard: Options.Name is set, but Options.Records is nil")
	case opts.Records != nil && len(invalid) > 0:
		return nil, fmt.Errorf("offboard: Options.Name %q: %s", opts.Name, strings.Join(invalid, "; "))
	}
	return &offboarder[K]{
		source: source, opts: opts, requests: make(chan struct{}, requestsAtOnce), synced: make(chan struct{}),
		tenants: map[K]*tenant[K]{}, byName: map[string]*tenant[K]{}, damaged: map[string]bool{},
	}, nil
}

// Run blocks until ctx ends or the source fails, and then waits for Drain and Departed.
func (o *offboarder[K]) Run(outer context.Context, sink lifecycle.Sink[K]) (err error) {
	if o.ran.Swap(true) {
		return errors.New("offboard: Run was called twice")
	}
	o.ctx, o.fail = context.WithCancelCause(outer)
	defer o.fail(nil)
	if err := o.connect(sink); err != nil {
		return err
	}
	var watching sync.WaitGroup
	records := &recordWatch[K]{offboarder: o, listed: make(chan struct{})}
	if o.opts.Records == nil {
		close(records.listed)
	} else {
		watching.Go(func() {
			listwatch.Run(o.ctx, o.opts.Records, listwatch.Options{LabelSelector: labelGroup + "=" + o.opts.Name}, records)
		})
	}
	// The records come first, so that the source's list is the later of the two.
	select {
	case <-records.listed:
		if err = inner.Run(inner.Remember(o.ctx, o.inherit()), o.source, intake[K]{o}); err != nil {
			o.fail(err)
		}
	case <-o.ctx.Done():
	}
	<-o.ctx.Done()
	watching.Wait()
	o.mu.Lock() // no worker begins after this
	o.stale = true
	o.mu.Unlock()
	o.workers.Wait()
	if outer.Err() == nil {
		return context.Cause(o.ctx)
	}
	return err
}

func (o *offboarder[K]) connect(sink lifecycle.Sink[K]) error {
	o.offers = share[K]{o}
	next := sink
	if shards, ok := sink.(inner.Splitter[K]); ok {
		o.offers, next = sink, shards.Divert(o.offers)
	}
	var ok bool
	if o.out, ok = inner.Staging(next); ok {
		return nil
	}
	if shards, ok := sink.(inner.Splitter[K]); ok {
		shards.Divert(next)
	}
	return errors.New("offboard: give this source directly to shard.New, or to a Lifecycle or a Resolver, and put other wrappers inside it")
}

func (o *offboarder[K]) report(topic string, err error) {
	o.offering.Lock()
	defer o.offering.Unlock()
	if o.troubles.Put(topic, err) {
		o.offers.Report(o.troubles.Err())
	}
}

func (o *offboarder[K]) hasSynced() bool { return signals.IsClosed(o.synced) }
