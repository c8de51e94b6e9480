// Package offboard makes a Lifecycle finish every departure of a key: a deselected key
// drains before it stops, and a record of each key outlives the process.
//
//	source, err := offboard.New(resolver.Namespaces(namespaces, selector), offboard.Options[string]{
//		Records: client.CoreV1().ConfigMaps("my-system"), Name: "my-app",
//		Drain:    removeFinalizers,
//		Departed: closeAccount,
//	})
//
// The Lifecycle takes the steps, with the status, retries and pacing of a subscriber, and
// this package keeps the records. The steps cover every key of the Lifecycle, wherever
// the source stands among the others. A key that departs stops under either
// lifecycle.RemovalStrategy.
package offboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// A Reason is a lifecycle.Departure as records spell it.
type Reason string

const (
	// Deselected means that the key is no longer desired, and that its tenant may well
	// exist. It is also the reason when nothing proves another.
	Deselected Reason = "deselected"
	// Deleted means that the tenant is proven to be gone.
	Deleted Reason = "deleted"
	// Replaced means that the tenant is proven to be gone, and that another has its key.
	Replaced Reason = "replaced"
)

// A Departure describes a key that has left, to Options.Departed.
type Departure[K comparable] struct {
	Key K
	// Version is that of the tenant that left, such as a namespace's UID.
	Version string
	Reason  Reason
	// DrainTimedOut says that the key needed a drain, and was stopped before one had
	// finished. Finalizers may be left.
	DrainTimedOut bool
	// DrainSkipped is set beside DrainTimedOut if the drain could not be run at all: the key is
	// nested, and its outer key had closed.
	DrainSkipped bool
}

// Records is the part of a ConfigMap client that this package needs. It is usually
// clientset.CoreV1().ConfigMaps(namespace).
type Records interface {
	Get(ctx context.Context, name string, opts metav1.GetOptions) (*corev1.ConfigMap, error)
	List(ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
	Create(ctx context.Context, obj *corev1.ConfigMap, opts metav1.CreateOptions) (*corev1.ConfigMap, error)
	Update(ctx context.Context, obj *corev1.ConfigMap, opts metav1.UpdateOptions) (*corev1.ConfigMap, error)
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
}

// Options configure New. Set Drain, Departed or both. Each is called for many keys at
// once, and must return when its context ends, as it does at a handover or shutdown. An
// error shows in the key's status and is retried with backoff, and a lifecycle.Permanent
// one waits for Lifecycle.Resync.
type Options[K comparable] struct {
	// Records keeps a ConfigMap for each key, in the program's own namespace. A key is
	// recorded before it first starts, and must survive encoding/json. Without Records,
	// a departure ends with the process or a handover.
	Records Records
	// Name tells this program's records from others'. It is required with Records, and
	// must be a DNS label.
	Name string

	// GracePeriod is how long a key that is merely deselected runs on as it was. A
	// return within it is no departure. The default is 10 seconds.
	GracePeriod time.Duration

	// Drain is called after the grace period, unless the key has never been served. The
	// key runs on, marked as draining, until Drain returns nil. If the key is selected
	// again or deleted, ctx ends, and so does the drain.
	Drain func(ctx context.Context, key K) error
	// DrainTimeout stops a key that has been draining for so long, restarts included.
	// The default is an hour.
	DrainTimeout time.Duration

	// Departed is called at least once for each departure, after the key has stopped.
	// Ask lifecycle.Gone(ctx) before destroying anything. The key does not start again
	// until Departed has returned nil. It is never called for a shutdown or a handover.
	Departed func(ctx context.Context, d Departure[K]) error
}

// shape is embedded under this name, so that it stays out of the API.
type shape = claims.Shape

// An offboarder is the source that New returns.
type offboarder[K comparable] struct {
	shape
	source lifecycle.Source[K]
	opts   Options[K]
	ran    atomic.Bool
}

// New returns a source that desires what source does, and has its Lifecycle finish each
// departure. A Lifecycle can have one such source, and it cannot be within a
// resolver.Nest. With it, all sharded sources must be within one shard.New.
func New[K comparable](source lifecycle.Source[K], opts Options[K]) (lifecycle.Source[K], error) {
	within := claims.Offboarded(claims.ShapeOf(source))
	refusal := claims.Refusal(within)
	invalid := validation.IsDNS1123Label(opts.Name)
	switch {
	case source == nil:
		return nil, errors.New("offboard: the source is nil")
	case refusal != nil:
		return nil, fmt.Errorf("offboard: %w", refusal)
	case opts.Drain == nil && opts.Departed == nil:
		return nil, errors.New("offboard: set Options.Drain, Options.Departed or both")
	case opts.GracePeriod < 0:
		return nil, errors.New("offboard: Options.GracePeriod is negative")
	case opts.DrainTimeout < 0:
		return nil, errors.New("offboard: Options.DrainTimeout is negative")
	case opts.Records == nil && opts.Name != "":
		return nil, errors.New("offboard: Options.Name is set, but Options.Records is nil")
	case opts.Records != nil && len(invalid) > 0:
		return nil, fmt.Errorf("offboard: Options.Name %q: %s", opts.Name, strings.Join(invalid, "; "))
	}
	return &offboarder[K]{shape: within, source: source, opts: opts}, nil
}

// Run implements lifecycle.Source. It follows the records and runs the wrapped source, and blocks
// until ctx ends or that source fails.
func (o *offboarder[K]) Run(ctx context.Context, sink lifecycle.Sink[K]) error {
	if o.ran.Swap(true) {
		return errors.New("offboard: Run was called twice")
	}
	// Without records there is nothing to sync, so the status shows only the wrapped source.
	hasRecords := o.opts.Records != nil
	name := "offboarding"
	if hasRecords {
		name = "records " + o.opts.Name
	}
	return inner.Serve(ctx, sink, name, o.shape, func(node *claims.Node[K]) error {
		slots := node.Wrap(1, func([]*claims.Node[K]) claims.Hooks[K] { return claims.Hooks[K]{OwnSync: hasRecords} })
		records := newStore(node, o.opts.Records, o.opts.Name)
		if err := records.connect(o.steps(records)); err != nil {
			return fmt.Errorf("offboard: %w", err)
		}
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error {
			records.watch(ctx)
			return nil
		})
		group.Go(func() error { return inner.Run(ctx, o.source, slots[0]) })
		return group.Wait()
	})
}

// steps returns the Options in the form that the Lifecycle takes, with their defaults.
func (o *offboarder[K]) steps(records *store[K]) claims.Steps[K] {
	steps := claims.Steps[K]{
		Store:        records,
		Volatile:     o.opts.Records == nil,
		GracePeriod:  cmp.Or(o.opts.GracePeriod, 10*time.Second),
		DrainTimeout: cmp.Or(o.opts.DrainTimeout, time.Hour),
		Drain:        o.opts.Drain,
	}
	if o.opts.Departed != nil {
		steps.Departed = func(ctx context.Context, key K, c claims.Contents) error {
			return o.opts.Departed(ctx, Departure[K]{
				Key:           key,
				Version:       c.Identity.ID,
				Reason:        reasonOf(c),
				DrainTimedOut: c.DrainTimedOut,
				DrainSkipped:  c.DrainSkipped,
			})
		}
	}
	return steps
}
