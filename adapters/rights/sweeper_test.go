package rights_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

const (
	onlyRights = "Some resources are remaining: rolebindings.rbac.authorization.k8s.io has 1 resource instances, " +
		"roles.rbac.authorization.k8s.io has 1 resource instances"
	thingsToo = onlyRights + ", things.example.com has 2 resource instances"
)

// afterCrash calls test with both objects held, and no process.
func afterCrash(t *testing.T, test func(*fixture)) {
	inTenant(t, func(f *fixture) {
		f.shutDown()
		test(f)
	})
}

// report plays the namespace controller, which says what is left in a terminating namespace.
func (f *fixture) report(message string) {
	namespace := f.get("namespaces").(*corev1.Namespace)
	namespace.Status.Conditions = []corev1.NamespaceCondition{
		{Type: corev1.NamespaceContentRemaining, Status: corev1.ConditionTrue, Message: message},
	}
	f.server.Put(namespace)
}

// recorded returns a source that keeps records, and desires keys.
func (f *fixture) recorded(drain func(context.Context, string) error, keys ...string) lifecycle.Source[string] {
	source, err := offboard.New(resolver.Static(keys...), offboard.Options[string]{
		Records: f.server.Connect().ConfigMaps("system"), Name: "app", GracePeriod: 5 * time.Minute,
		Drain: drain, Departed: func(context.Context, offboard.Departure[string]) error { return nil },
	})
	assert.NoError(f, err)
	return source
}

// leaveRecord serves the tenant in a process that then ends.
func (f *fixture) leaveRecord() {
	f.run(lifecycle.Options{}, f.recorded(nil, "blue"))
	f.expectHeld("rolebindings", "roles")
	f.shutDown()
}

// A sinkSource gives its Sink to the test.
type sinkSource chan lifecycle.Sink[string]

func (s sinkSource) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	s <- sink
	<-ctx.Done()
	return nil
}

func (f *fixture) runWithSink(opts lifecycle.Options) lifecycle.Sink[string] {
	source := make(sinkSource)
	f.run(opts, source)
	return <-source
}

func TestARecordedTenantThatLeftDuringACrashIsReleased(t *testing.T) {
	withTenant(t, func(f *fixture) {
		f.leaveRecord()
		f.run(lifecycle.Options{}, f.recorded(nil))
		f.expectHeld("rolebindings", "roles") // It is in its grace period.
		time.Sleep(10 * time.Minute)
		f.expectHeld()
	})
}

func TestATenantThatLeavesWhileItsStartFailsIsReleased(t *testing.T) {
	withTenant(t, func(f *fixture) {
		f.failPatches("roles", errBusy)
		f.run(lifecycle.Options{}, nil)
		assert.ErrorContains(f, f.lc.Add(f.Context(), "blue"), "the server is busy")
		synctest.Wait() // The failed Start is rolled back, and its retry is not due yet.
		assert.NoError(f, f.lc.Remove(f.Context(), "blue"))
		f.expectHeld()
		assert.Equal(f, []string{"rolebindings"}, f.releases())
	})
}

func TestATenantThatLeavesBeforeItsTurnToStartIsReleased(t *testing.T) {
	afterCrash(t, func(f *fixture) {
		proceed := make(chan struct{})
		f.conn.Intercept(func(_ context.Context, request memserver.Request) error {
			if request.Namespace == "slow" {
				<-proceed
			}
			return nil
		})
		sink := f.runWithSink(lifecycle.Options{MaxConcurrentStarts: 1})
		sink.Add("slow", "")
		sink.Add("blue", "")
		status, _ := f.lc.Status("blue")
		assert.Equal(f, lifecycle.Pending, status.Phase)
		sink.Remove("blue", lifecycle.Deselected)
		close(proceed)
		sink.Synced()
		f.expectHeld()
	})
}

func TestAReleaseByTheHoldIsNotRepeated(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.conn.Requests()
		assert.NoError(f, f.lc.Remove(f.Context(), "blue"))
		time.Sleep(time.Minute)
		// Each object is read and patched. The third patch is the dry run.
		assert.Equal(f, map[string]int{"list": 2, "patch": 3}, f.conn.Requests())
	})
}

func TestAnUnrecordedTenantIsReleasedOnlyOnceItsBindingIsDeleted(t *testing.T) {
	afterCrash(t, func(f *fixture) {
		f.run(lifecycle.Options{}, resolver.Static[string]())
		f.expectHeld("rolebindings", "roles")
		f.delete("rolebindings")
		f.expectHeld()
	})
}

func TestNothingIsSweptUntilTheSourceHasSynced(t *testing.T) {
	afterCrash(t, func(f *fixture) {
		f.delete("namespaces", "roles", "rolebindings")
		sink := f.runWithSink(lifecycle.Options{})
		f.expectHeld("rolebindings", "roles")
		sink.Synced()
		f.expectHeld()
	})
}

func TestAnotherShardsTenantIsNotSwept(t *testing.T) {
	afterCrash(t, func(f *fixture) {
		sink := f.runWithSink(lifecycle.Options{})
		sink.Add("blue", "")
		sink.Synced()
		f.expectHeld("rolebindings", "roles")
		sink.Elsewhere("blue")
		f.delete("namespaces", "roles", "rolebindings")
		f.expectHeld("rolebindings", "roles")
		assert.Equal(f, lifecycle.HeldElsewhere, f.lc.Desire("blue"))
		sink.Remove("blue", lifecycle.Deselected)
		f.expectHeld()
	})
}

func TestAStandbyReleasesNothingThatTheLeaderDrains(t *testing.T) {
	withTenant(t, func(f *fixture) {
		f.leaveRecord()
		drain := func(ctx context.Context, _ string) error {
			<-ctx.Done()
			return ctx.Err()
		}
		// This replica leads for a part of the grace period, and so has a key that stops.
		f.run(lifecycle.Options{Standby: true}, f.recorded(drain))
		standby := f.lc
		term, cancel := context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		standby.Lead(term)
		f.expectHeld("rolebindings", "roles")

		f.run(lifecycle.Options{}, f.recorded(drain))
		time.Sleep(10 * time.Minute)
		status, _ := f.lc.Status("blue")
		assert.Equal(f, true, status.Draining)
		assert.Equal(f, lifecycle.Undesired, standby.Desire("blue"))

		f.delete("namespaces", "roles", "rolebindings")
		time.Sleep(5 * time.Second)
		f.report(thingsToo)
		time.Sleep(10 * time.Minute)
		f.expectHeld("rolebindings", "roles")
		assert.Equal(f, nil, standby.Health().SourceErr)

		f.shutDown()
		f.report(onlyRights)
		time.Sleep(5 * time.Minute)
		f.expectHeld()
	})
}

func TestASweepGoesOnWithTheRoleAfterTheBindingHasGone(t *testing.T) {
	afterCrash(t, func(f *fixture) {
		f.stamps.Store(true)
		f.failPatches("roles", errBusy)
		f.delete("rolebindings")
		f.run(lifecycle.Options{}, resolver.Static[string]())
		f.expectHeld("roles")
		f.remove("rolebindings")
		f.expectHeld("roles")
		assert.ErrorContains(f, f.lc.Health().SourceErr, "rights: release blue: the server is busy")
		f.failPatches("roles", nil)
		f.expectHeld()
		assert.Equal(f, nil, f.lc.Health().SourceErr)
	})
}

func TestOnlyARefusalOfTheClusterWideWatchIsNoTrouble(t *testing.T) {
	afterCrash(t, func(f *fixture) {
		clusterWideList := memserver.Request{Verb: "list", Resource: "rolebindings"}
		f.fail(clusterWideList, errBusy)
		f.delete("rolebindings")
		f.run(lifecycle.Options{}, resolver.Static[string]())
		f.expectHeld("rolebindings", "roles")
		assert.ErrorContains(f, f.lc.Health().SourceErr, "the server is busy")
		f.fail(clusterWideList, errForbidden)
		f.expectHeld("rolebindings", "roles")
		assert.Equal(f, nil, f.lc.Health().SourceErr)
		f.fail(clusterWideList, nil)
		f.expectHeld()
	})
}
