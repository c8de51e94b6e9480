package kit

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"

	"github.com/tenure/tenure/lifecycle"
)

// A Driver runs one subscriber alone, on a private Lifecycle. Embed it in a subscriber to give that
// Add, Remove and Close, for users who have no Lifecycle. It starts no goroutine before the first
// Add, so a subscriber that is registered on a Lifecycle needs no Close.
type Driver[K comparable] struct {
	owners     owners[K]
	name       string
	subscriber lifecycle.Subscriber[K]
	private    *lifecycle.Lifecycle[K]

	start       sync.Once          // calls run
	cancel      context.CancelFunc // shuts the private Lifecycle down
	registerErr error
	done        chan struct{} // closed when the private Lifecycle's Run has returned
	err         error         // of Register and Run; set before done is closed
}

// NewDriver returns a Driver that runs s under name, on a Lifecycle with opts. s must be a
// [lifecycle.Binder] that passes Bind on to the Driver, as it does if it embeds the Driver.
func NewDriver[K comparable](name string, s lifecycle.Subscriber[K], opts lifecycle.Options) *Driver[K] {
	return &Driver[K]{name: name, subscriber: s, private: lifecycle.New[K](opts), done: make(chan struct{})}
}

// Bind implements [lifecycle.Binder]. It is how the Driver learns that its subscriber is
// registered on a Lifecycle.
func (d *Driver[K]) Bind(l *lifecycle.Lifecycle[K]) { d.owners.bind(l) }

// Lifecycles returns the Lifecycles that drive the subscriber, the private one included
// once it runs. One that has shut down is forgotten at the next Bind.
func (d *Driver[K]) Lifecycles() []*lifecycle.Lifecycle[K] { return slices.Clone(d.owners.all()) }

// Add starts the subscriber for key and waits until it is up, as [lifecycle.Lifecycle.Add]
// does. The first call starts the private Lifecycle, which runs until Close. Add is refused
// if the subscriber is registered on another Lifecycle.
func (d *Driver[K]) Add(ctx context.Context, key K) error {
	if err := d.check(key); err != nil {
		return err
	}
	d.start.Do(d.run)
	if d.registerErr != nil {
		return d.Close()
	}
	err := d.private.Add(ctx, key)
	if errors.Is(err, lifecycle.ErrShutdown) && !d.private.Health().Synced {
		// Run has shut down without ever syncing, as when it refuses its options. Its error says why.
		<-d.done
		return errors.Join(err, d.err)
	}
	return err
}

// Remove stops the subscriber for key and waits until nothing of it is left, as
// [lifecycle.Lifecycle.Remove] does. It is refused if the subscriber is registered on another
// Lifecycle.
func (d *Driver[K]) Remove(ctx context.Context, key K) error {
	if err := d.check(key); err != nil {
		return err
	}
	return d.private.Remove(ctx, key)
}

// Status reports on key, whichever Lifecycle drives it. It returns false if none has the key.
func (d *Driver[K]) Status(key K) (lifecycle.Status[K], bool) {
	for _, l := range d.owners.all() {
		if status, ok := l.Status(key); ok {
			return status, true
		}
	}
	return lifecycle.Status[K]{Key: key}, false
}

// Close shuts the private Lifecycle down, waits for it, and returns the error of its Run. It may
// be called more than once. It does not touch another Lifecycle that the subscriber is registered on.
func (d *Driver[K]) Close() error {
	if d.registeredElsewhere() && !slices.Contains(d.owners.all(), d.private) {
		return nil
	}
	// A Lifecycle that never ran is run and shut down, so that a later Add fails.
	d.start.Do(d.run)
	d.cancel()
	<-d.done
	return d.err
}

// check returns why Add and Remove must refuse key, if they must.
func (d *Driver[K]) check(key K) error {
	if d.registeredElsewhere() {
		return errors.New(d.name + " is registered on a Lifecycle, which decides its keys")
	}
	// The Lifecycle refuses an empty key too, but only after Add has started its goroutine.
	if v := reflect.ValueOf(key); v.Kind() == reflect.String && v.Len() == 0 {
		return errors.New("the key is empty, which Kubernetes clients read as all namespaces")
	}
	return nil
}

// registeredElsewhere reports whether a Lifecycle other than the private one drives the subscriber.
func (d *Driver[K]) registeredElsewhere() bool {
	return slices.ContainsFunc(d.owners.all(), func(l *lifecycle.Lifecycle[K]) bool { return l != d.private })
}

// run starts the private Lifecycle on a goroutine that Close ends.
func (d *Driver[K]) run() {
	ctx, cancel := context.WithCancel(context.Background()) //nolint:gosec // Close cancels it
	d.cancel = cancel
	d.registerErr = d.private.Register(d.name, d.subscriber)
	go func() {
		defer close(d.done)
		d.err = errors.Join(d.registerErr, d.private.Run(ctx, nil))
	}()
}
