package rights_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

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
func afterCrash(t *testing.T, test func(*tenant)) {
	inTenant(t, func(w *tenant) {
		w.shutDown()
		test(w)
	})
}

// report plays the namespace controller, which says what is left in a terminating namespace.
func (w *tenant) report(message string) {
	w.edit("namespaces", func(obj *unstructured.Unstructured) {
		status, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&corev1.NamespaceStatus{
			Conditions: []corev1.NamespaceCondition{{Type: corev1.NamespaceContentRemaining, Status: corev1.ConditionTrue, Message: message}},
		})
		assert.NoError(w, err)
		obj.Object["status"] = status
	})
}

// recorded returns a source that keeps its records on server, and desires keys.
func (w *tenant) recorded(server *memserver.Server, drain func(context.Context, string) error, keys ...string) lifecycle.Source[string] {
	source, err := offboard.New(resolver.Static(keys...), offboard.Options[string]{
		Records: server.Connect().ConfigMaps("system"), Name: "app", GracePeriod: 5 * time.Minute,
		Drain: drain, Departed: func(context.Context, offboard.Departure[string]) error { return nil },
	})
	assert.NoError(w, err)
	return source
}

// leaveRecord serves the tenant in a process that then ends.
func (w *tenant) leaveRecord() *memserver.Server {
	server := memserver.New("cluster")
	w.run(lifecycle.Options{}, w.recorded(server, nil, "blue"))
	w.holds("rolebindings", "roles")
	w.shutDown()
	return server
}

// A sinkSource gives its Sink to the test.
type sinkSource chan lifecycle.Sink[string]

func (s sinkSource) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	s <- sink
	<-ctx.Done()
	return nil
}

func (w *tenant) runWithSink(opts lifecycle.Options) lifecycle.Sink[string] {
	source := make(sinkSource)
	w.run(opts, source)
	return <-source
}

func TestARecordedTenantThatLeftDuringACrashIsReleased(t *testing.T) {
	withTenant(t, func(w *tenant) {
		w.run(lifecycle.Options{}, w.recorded(w.leaveRecord(), nil))
		w.holds("rolebindings", "roles") // It is in its grace period.
		time.Sleep(10 * time.Minute)
		w.holds()
	})
}

func TestATenantThatLeavesWhileItsStartFailsIsReleased(t *testing.T) {
	withTenant(t, func(w *tenant) {
		w.failPatches("roles", errors.New("the server is busy"))
		w.run(lifecycle.Options{}, nil)
		assert.ErrorContains(w, w.lc.Add(w.Context(), "blue"), "the server is busy")
		synctest.Wait() // The failed Start is rolled back, and its retry is not due yet.
		assert.NoError(w, w.lc.Remove(w.Context(), "blue"))
		w.holds()
		assert.Equal(w, []string{"rolebindings"}, w.releases())
	})
}

func TestATenantThatLeavesBeforeItsTurnToStartIsReleased(t *testing.T) {
	afterCrash(t, func(w *tenant) {
		proceed := make(chan struct{})
		w.client.PrependReactor("list", "rolebindings", func(action clienttesting.Action) (bool, runtime.Object, error) {
			if action.GetNamespace() == "slow" {
				<-proceed
			}
			return false, nil, nil
		})
		sink := w.runWithSink(lifecycle.Options{MaxConcurrentStarts: 1})
		sink.Add("slow", "")
		sink.Add("blue", "")
		status, _ := w.lc.Status("blue")
		assert.Equal(w, lifecycle.Pending, status.Phase)
		sink.Remove("blue", lifecycle.Deselected)
		close(proceed)
		sink.Synced()
		w.holds()
	})
}

func TestAReleaseByTheHoldIsNotRepeated(t *testing.T) {
	inTenant(t, func(w *tenant) {
		w.client.ClearActions()
		assert.NoError(w, w.lc.Remove(w.Context(), "blue"))
		time.Sleep(time.Minute)
		var verbs []string
		for _, action := range w.client.Actions() {
			verbs = append(verbs, action.GetVerb())
		}
		assert.Equal(w, []string{"list", "list", "patch", "patch", "patch"}, verbs)
	})
}

func TestAnUnrecordedTenantIsReleasedOnlyOnceItsBindingIsDeleted(t *testing.T) {
	afterCrash(t, func(w *tenant) {
		w.run(lifecycle.Options{}, resolver.Static[string]())
		w.holds("rolebindings", "roles")
		w.delete("rolebindings")
		w.holds()
	})
}

func TestNothingIsSweptUntilTheSourceHasSynced(t *testing.T) {
	afterCrash(t, func(w *tenant) {
		w.delete("namespaces", "roles", "rolebindings")
		sink := w.runWithSink(lifecycle.Options{})
		w.holds("rolebindings", "roles")
		sink.Synced()
		w.holds()
	})
}

func TestAnotherShardsTenantIsNotSwept(t *testing.T) {
	afterCrash(t, func(w *tenant) {
		sink := w.runWithSink(lifecycle.Options{})
		sink.Add("blue", "")
		sink.Synced()
		w.holds("rolebindings", "roles")
		sink.Elsewhere("blue")
		w.delete("namespaces", "roles", "rolebindings")
		w.holds("rolebindings", "roles")
		assert.Equal(w, lifecycle.HeldElsewhere, w.lc.Desire("blue"))
		sink.Remove("blue", lifecycle.Deselected)
		w.holds()
	})
}

func TestAStandbyReleasesNothingThatTheLeaderDrains(t *testing.T) {
	withTenant(t, func(w *tenant) {
		server := w.leaveRecord()
		drain := func(ctx context.Context, _ string) error {
			<-ctx.Done()
			return ctx.Err()
		}
		// This replica leads for a part of the grace period, and so has a key that stops.
		w.run(lifecycle.Options{Standby: true}, w.recorded(server, drain))
		standby := w.lc
		term, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		standby.Lead(term)
		w.holds("rolebindings", "roles")

		w.run(lifecycle.Options{}, w.recorded(server, drain))
		time.Sleep(10 * time.Minute)
		status, _ := w.lc.Status("blue")
		assert.Equal(w, true, status.Draining)
		assert.Equal(w, lifecycle.Undesired, standby.Desire("blue"))

		w.delete("namespaces", "roles", "rolebindings")
		time.Sleep(5 * time.Second)
		w.report(thingsToo)
		time.Sleep(10 * time.Minute)
		w.holds("rolebindings", "roles")
		assert.Equal(w, nil, standby.Health().SourceErr)

		w.shutDown()
		w.report(onlyRights)
		time.Sleep(5 * time.Minute)
		w.holds()
	})
}

func TestASweepGoesOnWithTheRoleAfterTheBindingHasGone(t *testing.T) {
	afterCrash(t, func(w *tenant) {
		w.stamps.Store(true)
		w.failPatches("roles", errors.New("the server is busy"))
		w.delete("rolebindings")
		w.run(lifecycle.Options{}, resolver.Static[string]())
		w.holds("roles")
		w.remove("rolebindings")
		w.holds("roles")
		assert.ErrorContains(w, w.lc.Health().SourceErr, "rights: release blue: the server is busy")
		w.failPatches("roles", nil)
		w.holds()
		assert.Equal(w, nil, w.lc.Health().SourceErr)
	})
}

func TestOnlyARefusalOfTheClusterWideWatchIsNoTrouble(t *testing.T) {
	afterCrash(t, func(w *tenant) {
		var isRefused, isAllowed atomic.Bool
		w.client.PrependReactor("list", "rolebindings", func(action clienttesting.Action) (bool, runtime.Object, error) {
			switch {
			case action.GetNamespace() != metav1.NamespaceAll || isAllowed.Load():
				return false, nil, nil
			case isRefused.Load():
				return true, nil, errForbidden
			}
			return true, nil, errors.New("the server is busy")
		})
		w.delete("rolebindings")
		w.run(lifecycle.Options{}, resolver.Static[string]())
		w.holds("rolebindings", "roles")
		assert.ErrorContains(w, w.lc.Health().SourceErr, "the server is busy")
		isRefused.Store(true)
		w.holds("rolebindings", "roles")
		assert.Equal(w, nil, w.lc.Health().SourceErr)
		isAllowed.Store(true)
		w.holds()
	})
}
