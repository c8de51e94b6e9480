package deployer_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
)

func TestRemovalDeletesNothingAndReAddingDeploysAgain(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		r.function("a", "f", "")
		r.function("b", "f", "")
		fixture.Add(t, r.manager, "a", "b", "a")
		r.host.ExpectInAnyOrder(t, "Create a/f", "Create b/f")
		service := r.services("a", 1)[0]

		fixture.Remove(t, r.manager, "a")
		fixture.Remove(t, r.manager, "a")
		r.host.Expect(t, "stopped a: removed")
		if a, b := r.Watches("a"), r.Watches("b"); a != 0 || b != 4 {
			t.Errorf("%d and %d watches, want 0 and 4", a, b)
		}
		_, validErr := r.manager.IsValid(service)
		_, cacheErr := r.manager.Cache().List("a")
		for _, err := range []error{validErr, cacheErr, r.manager.ReapIdle(t.Context(), "a")} {
			if !errors.Is(err, informerset.ErrNotWatched) {
				t.Errorf("got %v, want ErrNotWatched", err)
			}
		}

		fixture.Add(t, r.manager, "a")
		r.host.Expect(t, "Create a/f")
		assert.NoError(t, r.manager.Close())
		r.host.ExpectInAnyOrder(t, "stopped a: shutdown", "stopped b: shutdown")
		assert.SameItems(t, []string{"list", "watch"}, slices.Collect(maps.Keys(r.Requests())))
	})
}

func TestANewTenantUnderAnOldNameInheritsNothing(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		r.object("Deployment", "a", r.function("a", "f", ""), "spec: {replicas: 3}")
		fixture.Add(t, r.manager, "a")
		old := r.services("a", 1)[0]
		fixture.Remove(t, r.manager, "a")
		r.Delete("Function", "a", "f")
		r.host.Take()

		fixture.Add(t, r.manager, "a")
		r.services("a", 0)
		r.function("a", "f", "")
		r.reapAfter(time.Hour, "a")
		r.host.Expect(t, "Undeploy a/obj", "Create a/f")
		if _, known := r.manager.Cache().Acquire(old.Address); known {
			t.Error("the old address is still cached")
		}
	})
}

func TestWorkloadsFollowTheirFunctions(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		byPackage := map[string]string{"newdeploy": "Rollout a/f", "container": "Reconfigure a/f"}[r.name]
		var fields string
		for _, step := range []struct{ field, want string }{
			{"retainPods: 1", "Create a/f"},
			{"idletimeout: 9", "Reconfigure a/f"},
			{"secrets: [{name: s}]", "Rollout a/f"},
			{"configmaps: [{name: c}]", "Rollout a/f"},
			{"podspec: {hostname: h}", "Rollout a/f"},
			{"package: {packageref: {name: p}}", byPackage},
		} {
			fields += step.field + ", "
			r.function("a", "f", fields)
			r.function("a", "f", fields) // a write that changes no spec
			r.host.Expect(t, step.want)
			r.services("a", 1)
		}
		r.Delete("Function", "a", "f")
		r.host.Expect(t, "Undeploy a/f")
		r.services("a", 0)
	})
}

func TestAFunctionMovesBetweenExecutorTypesInBothDirections(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		for _, other := range []string{"poolmgr", "newdeploy", "container", ""} {
			if other == r.name {
				continue
			}
			r.Apply("Function", "a", "f", spec(other, ""))
			r.host.Expect(t)
			r.function("a", "f", "")
			r.Apply("Function", "a", "f", spec(other, ""))
			r.host.Expect(t, "Create a/f", "Undeploy a/f")
			r.services("a", 0)
		}
	})
}

func TestOnlyNewdeployFollowsTheEnvironmentsImage(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a", "b")
		r.function("a", "f", "")
		r.function("b", "f", "")
		r.host.Take()
		r.Apply("Environment", "a", "env", "spec: {runtime: {image: one}, poolsize: 5}")
		r.Apply("Environment", "a", "other", "spec: {runtime: {image: two}}")
		r.host.Expect(t)
		r.Apply("Environment", "a", "env", "spec: {runtime: {image: two}}")
		if r.name == "container" {
			r.host.Expect(t)
			return
		}
		r.host.Expect(t, "Rollout a/f")

		r.Delete("Environment", "a", "env")
		r.function("a", "g", "")
		fixture.ExpectProblem(t, r.manager, "a", `"env" not found`)
		r.Apply("Environment", "a", "env", "spec: {runtime: {image: two}}")
		r.host.ExpectInAnyOrder(t, "Rollout a/f", "Create a/g")
		fixture.ExpectActive(t, r.manager, "a")

		r.Apply("Function", "a", "h", strings.Replace(spec(r.name, ""), "name: env", "name: env, namespace: b", 1))
		fixture.ExpectProblem(t, r.manager, "a", "in another namespace")
		r.host.Expect(t)
	})
}

func TestAServiceIsValidWithAServiceAndAnAvailableReplica(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		uid := r.function("default", "f", "")
		fixture.Add(t, r.manager, "default")
		service := r.services("default", 1)[0]
		if want := r.name + "-f-default-" + uid + ".functions"; service.Address != want {
			t.Errorf("address %s, want %s", service.Address, want)
		}
		expect := func(want bool) {
			t.Helper()
			if got, err := r.manager.IsValid(service); got != want || err != nil {
				t.Errorf("IsValid: %v, %v; want %v", got, err, want)
			}
		}
		r.object("Service", "functions", uid, "")
		expect(false)
		r.object("Deployment", "functions", uid, "status: {availableReplicas: 0}")
		expect(false)
		r.object("Deployment", "functions", uid, "status: {availableReplicas: 1}")
		expect(true)
		r.Delete("Service", "functions", "obj")
		expect(false)
	})
}

func TestAMappedNamespaceIsWatchedWithTheSelectorUntilItsLastOwnerLeaves(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		for _, kind := range []string{"Deployment", "Service"} {
			r.Store(kind, "functions", "own", "metadata: {labels: {executorType: "+r.name+"}}")
			r.Store(kind, "functions", "other", "metadata: {labels: {executorType: poolmgr}}")
		}
		fixture.Add(t, r.manager, "default", "functions")
		deployments, deploymentsErr := r.manager.Deployments().List("functions")
		services, servicesErr := r.manager.Services().List("functions")
		assert.NoError(t, errors.Join(deploymentsErr, servicesErr))
		assert.Equal(t, [2]int{1, 1}, [2]int{len(deployments), len(services)}, "watched objects")
		assert.Equal(t, [2]string{"own", "own"}, [2]string{deployments[0].Name, services[0].Name})
		// Each tenant lists its Functions and Environments, and they share the other two lists.
		assert.Equal(t, 2*2+2, r.Requests()["list"], "lists")
		synctest.Wait()
		fixture.Remove(t, r.manager, "functions")
		shared := r.Watches("functions")
		fixture.Remove(t, r.manager, "default")
		if left := r.Watches("functions"); shared != 2 || left != 0 {
			t.Errorf("%d and then %d watches, want 2 and 0", shared, left)
		}
	})
}

func TestLongNamesAreCutAsFissionCutsThem(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		uid := r.function("a", strings.Repeat("x", 34), "")
		fixture.Add(t, r.manager, "a")
		if got, want := r.services("a", 1)[0].Name, r.name+"-"+strings.Repeat("x", 17)+"-a-"+uid; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestTheFirstDeployCanUseTheLookups(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		for i := range 200 { // a long replay, which the first calls overlap
			r.Store("Function", "a", "f"+strconv.Itoa(i), spec(r.name, ""))
		}
		var refused atomic.Int32
		r.host.On("Create", func(context.Context) error {
			fn := &fission.Function{}
			fn.Namespace = "a"
			if _, err := r.manager.Deployment(fn); !apierrors.IsNotFound(err) {
				refused.Add(1)
			}
			return nil
		})
		for range 5 {
			fixture.Add(t, r.manager, "a")
			r.host.Take()
			fixture.Remove(t, r.manager, "a")
		}
		if n := refused.Load(); n > 0 {
			t.Errorf("%d lookups were refused", n)
		}
	})
}

func TestAMalformedFunctionHarmsNoOther(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		r.function("a", "bad", "idletimeout: soon")
		r.function("a", "f", "")
		fixture.Add(t, r.manager, "a")
		fixture.ExpectProblem(t, r.manager, "a", "bad")
		r.function("a", "f", "idletimeout: soon")
		r.host.Expect(t, "Create a/f")
		r.function("a", "bad", "")
		r.Delete("Function", "a", "f")
		r.host.Expect(t, "Create a/bad", "Undeploy a/f")
		fixture.ExpectActive(t, r.manager, "a")
	})
}

func TestBadInputIsRefused(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager)
		_, noType := deployer.New(deployer.Preset{}, r.shared, r.host, deployer.Options{})
		_, badType := deployer.New(deployer.Preset{Type: "a b"}, r.shared, r.host, deployer.Options{})
		_, negative := deployer.New(deployer.Preset{Type: "x", IdleTimeout: -1}, r.shared, r.host, deployer.Options{})
		_, noShared := r.make(nil, r.host, deployer.Options{})
		_, noHost := r.make(r.shared, nil, deployer.Options{})
		_, noFunction := r.manager.IsValid(executor.Service{})
		for i, err := range []error{
			noType, badType, negative, noShared, noHost, noFunction, r.manager.AddNamespace(t.Context(), ""),
		} {
			if err == nil {
				t.Errorf("case %d was accepted", i)
			}
		}
	})
}
