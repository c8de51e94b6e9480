package tenure_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

// The declarations down to pollSettings are those of docs/extending.md.

type Tenant string

type Connections struct {
	dial func(context.Context, Tenant) (net.Conn, error)
	open kit.Values[Tenant, net.Conn]
}

func (c *Connections) Start(ctx context.Context, scope *lifecycle.Scope[Tenant]) error {
	conn, err := c.dial(ctx, scope.Key())
	if err != nil {
		return err // shown in status, and retried
	}
	scope.Defer(func(context.Context) error { return lifecycle.Permanent(conn.Close()) })
	scope.Go(func(ctx context.Context) error {
		defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
		_, err := io.Copy(io.Discard, conn)
		return cmp.Or(err, io.EOF) // a lost connection restarts the subscriber
	})
	c.open.Put(scope, conn) // until the stop
	return nil
}

func (c *Connections) Bind(lc *lifecycle.Lifecycle[Tenant]) { c.open.Bind(lc) }

func (c *Connections) Of(tenant Tenant) (net.Conn, error) { return c.open.Find(tenant) }

func TestConnectionsLeaveNothingBehind(t *testing.T) {
	lifecycletest.Check(t, Tenant("blue"), &Connections{dial: func(context.Context, Tenant) (net.Conn, error) {
		conn, _ := net.Pipe()
		return conn, nil
	}})
}

func pollTenants(list func(context.Context) ([]Tenant, error)) lifecycle.SourceFunc[Tenant] {
	return func(ctx context.Context, sink lifecycle.Sink[Tenant]) error {
		known := sets.New[Tenant]()
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			tenants, err := list(ctx)
			if sink.Report(err); err != nil {
				return // the last answer stands
			}
			current := sets.New(tenants...)
			for tenant := range current.Difference(known) {
				sink.Add(tenant, "") // with no version
			}
			for tenant := range known.Difference(current) {
				sink.Remove(tenant, lifecycle.Deselected)
			}
			known = current
			sink.Synced()
		}, time.Minute)
		return nil
	}
}

func pollSettings(fetch func(context.Context, Tenant) ([]runtime.Object, error)) informerset.Feed[Tenant, *corev1.ConfigMap] {
	return informerset.FromFunc(func(ctx context.Context, tenant Tenant, sink informerset.Sink) error {
		return wait.PollUntilContextCancel(ctx, time.Minute, true, func(ctx context.Context) (bool, error) {
			objects, err := fetch(ctx, tenant)
			if err != nil {
				return false, err // shown in status, and the feed is called again
			}
			sink.Replace(objects)
			sink.Synced()
			return false, nil
		})
	}, informerset.FeedOptions[*corev1.ConfigMap]{})
}

func dialPipe(context.Context, Tenant) (net.Conn, error) {
	conn, _ := net.Pipe()
	return conn, nil
}

func TestTheSubscriberSourceAndFeedWorkTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var directory atomic.Pointer[[]Tenant] // nil during an outage
		errDown := errors.New("the directory is down")
		source := pollTenants(func(context.Context) ([]Tenant, error) {
			if tenants := directory.Load(); tenants != nil {
				return *tenants, nil
			}
			return nil, errDown
		})
		set := informerset.New(informerset.Options[Tenant]{})
		settings, err := informerset.Watch(set, "settings", pollSettings(func(context.Context, Tenant) ([]runtime.Object, error) {
			if directory.Load() == nil {
				return nil, errDown
			}
			return []runtime.Object{&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "plan"}}}, nil
		}))
		lc, connections := lifecycle.New[Tenant](lifecycle.Options{}), &Connections{dial: dialPipe}
		assert.NoError(t, errors.Join(err, lc.Register("settings", set), lc.Register("connections", connections, "settings")))
		expect := func(tenant Tenant, phase lifecycle.Phase, want error) {
			t.Helper()
			time.Sleep(2*time.Minute + time.Second)
			synctest.Wait()
			status, _ := lc.Status(tenant)
			_, connErr := connections.Of(tenant)
			_, readErr := settings.Get(tenant, "plan")
			assert.Equal(t, phase, status.Phase)
			assert.Equal(t, []error{want, want}, []error{connErr, readErr})
		}
		ctx, shutDown := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- lc.Run(ctx, source) }()

		expect("Acme Ltd", lifecycle.Stopped, informerset.ErrNotSynced)
		directory.Store(&[]Tenant{"Acme Ltd"})
		expect("Acme Ltd", lifecycle.Active, nil)
		directory.Store(nil)
		expect("Acme Ltd", lifecycle.Degraded, nil)
		assert.Equal(t, errDown, lc.Health().SourceErr)
		directory.Store(&[]Tenant{"Other"})
		expect("Acme Ltd", lifecycle.Stopped, informerset.ErrNotWatched)
		expect("Other", lifecycle.Active, nil)
		shutDown()
		assert.NoError(t, <-done)
	})
}
