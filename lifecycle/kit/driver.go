package kit

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"

	"github.com/tenure/tenure/lifecycle"
)

// A Driver runs one subscriber alone, on a private Lifecycle. It starts no goroutine before the first
// Add, so a subscriber that is registered elsewhere needs no Close.
type Driver[K comparable] struct {
	owners     owners[K]
	name       string
	subscriber lifecycle.Subscriber[K]
	private    *lifecycle.Lifecycle[K]

	start   sync.Once
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
	refused error // by Register
}

// NewDriver returns a Driver for s. s must be a lifecycle.Binder that passes Bind
// on to the Driver, as it is if it embeds it.
func NewDriver[K comparable](name string, s lifecycle.Subscriber[K], opts lifecycle.Options) *Driver[K] {
	return &Driver[K]{name: name, subscriber: s, private: lifecycle.New[K](opts), done: make(chan struct{})}
}

// Bind implements lifecycle.Binder.
func (d *Driver[K]) Bind(l *lifecycle.Lifecycle[K]) { d.owners.bind(l) }

// Lifecycles returns those that drive the subscriber, the private one included
// once it runs. One that has shut down is forgotten at the next Bind.
func (d *Driver[K]) Lifecycles() []*lifecycle.Lifecycle[K] { return slices.Clone(d.owners.all()) }

// Add is Lifecycle.Add on the private Lifecycle. It is refused if the subscriber
// is registered on another.
func (d *Driver[K]) Add(ctx context.Context, key K) error {
	if err := d.check(key); err != nil {
		return err
	}
	d.start.Do(d.run)
	if d.refused != nil {
		return d.Close()
	}
	err := d.private.Add(ctx, key)
	if errors.Is(err, lifecycle.ErrShutdown) && !d.private.Health().Synced {
		<-d.done // Run refused its options, and says why
		return errors.Join(err, d.err)
	}
	return err
}

// Remove is Lifecycle.Remove on the private Lifecycle.
func (d *Driver[K]) Remove(ctx context.Context, key K) error {
	if err := d.check(key); err != nil {
		return err
	}
	return d.private.Remove(ctx, key)
}

// Status reports on key, whoever drives it.
func (d *Driver[K]) Status(key K) (lifecycle.Status[K], bool) {
	for _, l := range d.owners.all() {
		if status, ok := l.Status(key); ok {
			return status, true
		}
	}
	return lifecycle.Status[K]{Key: key}, false
}

// Close shuts the private Lifecycle down and waits for it.
func (d *Driver[K]) Close() error {
	if d.registeredElsewhere() && !slices.Contains(d.owners.all(), d.private) {
		return nil
	}
	d.start.Do(d.run)
	d.cancel()
	<-d.done
	return d.err
}

func (d *Driver[K]) check(key K) error {
	if d.registeredElsewhere() {
		return errors.New(d.name + " is registered on a Lifecycle, which decides its keys")
	}
	if v := reflect.ValueOf(key); v.Kind() == reflect.String && v.Len() == 0 { // before Add starts anything
		return errors.New("the key is empty, which Kubernetes clients read as all namespaces")
	}
	return nil
}

func (d *Driver[K]) registeredElsewhere() bool {
	return slices.ContainsFunc(d.owners.all(), func(l *lifecycle.Lifecycle[K]) bool { return l != d.private })
}

func (d *Driver[K]) run() {
	ctx, cancel := context.WithCancel(context.Background()) //nolint:gosec // Close cancels it
	d.cancel = cancel
	d.refused = d.private.Register(d.name, d.subscriber)
	go func() {
		defer close(d.done)
		d.err = errors.Join(d.refused, d.private.Run(ctx, nil))
	}()
}
