package poolmgr_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func (r *rig) expectLookups(namespace string, want error) {
	r.t.Helper()
	s := executor.Service{Function: &fission.Function{}}
	s.Function.Namespace = namespace
	for name, err := range map[string]error{
		"Pool": fixture.ErrOf(r.pools.Pool(namespace, "go")), "Pod": fixture.ErrOf(r.pools.Pod(namespace, "p")),
		"WarmPods": fixture.ErrOf(r.pools.WarmPods(namespace, "go")), "IsValid": fixture.ErrOf(r.pools.IsValid(s)),
		"List": fixture.ErrOf(r.pools.Cache().List(namespace)), "ReapIdle": r.pools.ReapIdle(r.t.Context(), namespace),
	} {
		if !errors.Is(err, want) {
			r.t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}

func TestRemovalFreesEverythingDeletesNothingAndCanBeUndone(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 2)
		r.function(env, "f", "")
		for range 3 {
			fixture.Add(t, r.pools, "a", "a")
			r.host.Expect(t, "ensure a/go 2")
			r.expectCached("a")
			r.specialize(env, "f", "p")
			r.expectLookups("a", nil)
			assert.Equal(t, 5, r.Watches("a"), "watches")

			fixture.Remove(t, r.pools, "a")
			assert.Equal(t, 0, r.Watches("a"), "watches after removal")
			r.expectLookups("a", informerset.ErrNotWatched)
			fixture.Remove(t, r.pools, "a")
			r.host.Expect(t, "stopped a: removed")
		}
		assert.Equal(t, map[string]int{"list": 15, "watch": 15}, r.Requests(), "requests")
		r.serve("a")
		assert.NoError(t, r.pools.Close())
		r.host.Expect(t, "stopped a: shutdown")
	})
}

func TestANewTenantUnderAnOldNameInheritsNothing(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.function(env, "f", "")
		r.serve("a")
		r.specialize(env, "f", "p")
		r.host.On("delete", func(context.Context) error { return errors.New("down") })
		r.Delete("Environment", "a", "go")
		fixture.Remove(t, r.pools, "a")
		r.host.ExpectInAnyOrder(t, "delete pool a/go", "delete pod a/p", "stopped a: removed")

		r.Delete("Pod", "a", "p")
		r.pod(r.env("a", "go", 5), "p", specialized, ready)
		fixture.Add(t, r.pools, "a")
		time.Sleep(time.Minute)
		assert.NoError(t, r.pools.ReapIdle(t.Context(), "a"))
		r.host.Expect(t, "ensure a/go 5")
		r.expectCached("a")
		fixture.ExpectActive(t, r.pools, "a")
	})
}

func TestRemovalCancelsHostCallsAndWaitsForThem(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.host.On("ensure", func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			return r.host.Record(ctx, "returned")
		})
		r.env("a", "go", 1)
		r.serve("a")
		fixture.Remove(t, r.pools, "a")
		r.host.Expect(t, "returned", "stopped a: removed")
	})
}

func TestTheFirstEnsurePoolCanUseTheLookups(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		for i := range 100 { // a long replay, which the first call overlaps
			r.pod(env, "p"+strconv.Itoa(i), warm, ready)
		}
		r.host.On("ensure", func(context.Context) error {
			if _, err := r.pools.WarmPods("a", "go"); err != nil {
				t.Error(err)
			}
			return nil
		})
		for range 20 {
			r.serve("a")
			fixture.Remove(t, r.pools, "a")
		}
	})
}

func TestAForbiddenNamespaceIsUnknownUntilItHeals(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.pod(r.env("a", "go", 1), "p", warm, ready)
		r.Forbid("a", true)
		r.serve("b")
		if err := r.pools.AddNamespace(t.Context(), "a"); !apierrors.IsForbidden(err) {
			t.Errorf("got %v, want Forbidden", err)
		}
		r.expectLookups("a", informerset.ErrNotSynced)
		r.Forbid("a", false)
		time.Sleep(time.Minute)
		r.expectLookups("a", nil)
	})
}

func TestAMappedNamespaceIsWatchedUntilItsLastOwnerLeaves(t *testing.T) {
	for _, owners := range [][2]string{{"default", "pods"}, {"pods", "default"}} {
		withRig(t, func(t *testing.T, r *rig) {
			leaves, stays := owners[0], owners[1]
			r.pod(r.env(leaves, "py", 1), "theirs", specialized, ready)
			env := r.env(stays, "go", 2)
			fixture.Add(t, r.pools, leaves, stays)
			r.host.ExpectInAnyOrder(t, "ensure pods/py 1", "ensure pods/go 2")
			assert.Equal(t, [2]int{2, 5}, [2]int{r.Watches("default"), r.Watches("pods")}, "watches")
			assert.NoError(t, fixture.ErrOf(r.pools.Pod(leaves, "theirs")))
			assert.Equal(t, true, apierrors.IsNotFound(fixture.ErrOf(r.pools.Pod(stays, "theirs"))),
				"the other's pod is NotFound")

			fixture.Remove(t, r.pools, leaves)
			r.expectLookups(leaves, informerset.ErrNotWatched)
			r.pod(env, "p", specialized, ready)
			r.Delete("Environment", stays, "go")
			r.host.Expect(t, "stopped "+leaves+": removed", "delete pool pods/go", "delete pod pods/p")
			fixture.Remove(t, r.pools, stays)
			assert.Equal(t, 0, r.Watches("default")+r.Watches("pods"), "watches left")
		})
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		shared, err := executor.NewShared(r.Fission(), fission.Settings{})
		assert.NoError(t, err)
		for name, err := range map[string]error{
			"no watches":      fixture.ErrOf(poolmgr.New(nil, r.host, poolmgr.Options{})),
			"no host":         fixture.ErrOf(poolmgr.New(shared, nil, poolmgr.Options{})),
			"empty namespace": r.pools.AddNamespace(t.Context(), ""),
			"bad namespace":   r.pools.AddNamespace(t.Context(), "No_Good"),
			"zero service":    fixture.ErrOf(r.pools.IsValid(executor.Service{})),
		} {
			if err == nil {
				t.Errorf("%s: no error", name)
			}
		}
		assert.Equal(t, 0, len(r.Requests()), "requests")
	})
}

type scopedHost struct{ host }

func (h *scopedHost) NamespaceStarted(ctx context.Context, scope *lifecycle.Scope[string]) error {
	scope.Go(func(ctx context.Context) error {
		<-ctx.Done()
		return h.Record(ctx, "ticker stopped")
	})
	return h.Record(ctx, "started")
}

func TestAHostGetsTheScopeAndThePodsAndMayGoThroughAService(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		h := &scopedHost{}
		shared, err := executor.NewShared(r.Fission(), r.settings)
		assert.NoError(t, err)
		r.pools, err = poolmgr.New(shared, h, poolmgr.Options{ThroughService: true})
		assert.NoError(t, err)
		env := r.env("a", "go", 1)
		r.function(env, "f", "")
		fixture.Add(t, r.pools, "a")
		h.Expect(t, "started", "ensure a/go 1")

		valid, err := r.pools.IsValid(r.specialize(env, "f", "p"))
		assert.NoError(t, errors.Join(err, fixture.ErrOf(r.pools.Pods().Get("a", "p"))))
		assert.Equal(t, true, valid, "valid")
		fixture.Remove(t, r.pools, "a")
		h.Expect(t, "ticker stopped", "stopped a: removed")
	})
}
