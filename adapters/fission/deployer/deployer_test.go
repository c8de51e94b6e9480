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
	"github.com/tenure/tenure/lifecycle"
)

func TestRemovalDeletesNothingAndReAddingDeploysAgain(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		w.function("a", "f", "")
		w.function("b", "f", "")
		fixture.Add(t, w.manager, "a", "b", "a")
		w.host.ExpectInAnyOrder(t, "Create a/f", "Create b/f")
		service := w.services("a", 1)[0]

		fixture.Remove(t, w.manager, "a")
		fixture.Remove(t, w.manager, "a")
		w.host.Expect(t, "stopped a: removed")
		if a, b := w.Watches("a"), w.Watches("b"); a != 0 || b != 4 {
			t.Errorf("%d and %d watches, want 0 and 4", a, b)
		}
		_, validErr := w.manager.IsValid(service)
		_, cacheErr := w.manager.Cache().List("a")
		for _, err := range []error{validErr, cacheErr, w.manager.ReapIdle(t.Context(), "a")} {
			if !errors.Is(err, informerset.ErrNotWatched) {
				t.Errorf("got %v, want ErrNotWatched", err)
			}
		}

		fixture.Add(t, w.manager, "a")
		w.host.Expect(t, "Create a/f")
		assert.NoError(t, w.manager.Close())
		w.host.ExpectInAnyOrder(t, "stopped a: shutdown", "stopped b: shutdown")
		assert.SameItems(t, []string{"list", "watch"}, slices.Collect(maps.Keys(w.Requests())))
	})
}

func TestANewTenantUnderAnOldNameInheritsNothing(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		w.object("Deployment", "a", w.function("a", "f", ""), "spec: {replicas: 3}")
		fixture.Add(t, w.manager, "a")
		old := w.services("a", 1)[0]
		fixture.Remove(t, w.manager, "a")
		w.Delete("Function", "a", "f")
		w.host.Take()

		fixture.Add(t, w.manager, "a")
		w.services("a", 0)
		w.function("a", "f", "")
		w.reapAfter(time.Hour, "a")
		w.host.Expect(t, "Undeploy a/obj", "Create a/f")
		if _, known := w.manager.Cache().Acquire(old.Address); known {
			t.Error("the old address is still cached")
		}
	})
}

func TestWorkloadsFollowTheirFunctions(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		byPackage := map[string]string{"newdeploy": "Rollout a/f", "container": "Reconfigure a/f"}[w.name]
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
			w.function("a", "f", fields)
			w.function("a", "f", fields) // a write that changes no spec
			w.host.Expect(t, step.want)
			w.services("a", 1)
		}
		w.Delete("Function", "a", "f")
		w.host.Expect(t, "Undeploy a/f")
		w.services("a", 0)
	})
}

func TestAFunctionMovesBetweenExecutorTypesInBothDirections(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		for _, other := range []string{"poolmgr", "newdeploy", "container", ""} {
			if other == w.name {
				continue
			}
			w.Apply("Function", "a", "f", spec(other, ""))
			w.host.Expect(t)
			w.function("a", "f", "")
			w.Apply("Function", "a", "f", spec(other, ""))
			w.host.Expect(t, "Create a/f", "Undeploy a/f")
			w.services("a", 0)
		}
	})
}

func TestOnlyNewdeployFollowsTheEnvironmentsImage(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a", "b")
		w.function("a", "f", "")
		w.function("b", "f", "")
		w.host.Take()
		w.Apply("Environment", "a", "env", "spec: {runtime: {image: one}, poolsize: 5}")
		w.Apply("Environment", "a", "other", "spec: {runtime: {image: two}}")
		w.host.Expect(t)
		w.Apply("Environment", "a", "env", "spec: {runtime: {image: two}}")
		if w.name == "container" {
			w.host.Expect(t)
			return
		}
		w.host.Expect(t, "Rollout a/f")

		w.Delete("Environment", "a", "env")
		w.function("a", "g", "")
		fixture.ExpectProblem(t, w.manager, "a", `"env" not found`)
		w.Apply("Environment", "a", "env", "spec: {runtime: {image: two}}")
		w.host.ExpectInAnyOrder(t, "Rollout a/f", "Create a/g")
		fixture.ExpectActive(t, w.manager, "a")

		w.Apply("Function", "a", "h", strings.Replace(spec(w.name, ""), "name: env", "name: env, namespace: b", 1))
		fixture.ExpectProblem(t, w.manager, "a", "in another namespace")
		w.host.Expect(t)
	})
}

func TestAServiceIsValidWithAServiceAndAnAvailableReplica(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		uid := w.function("default", "f", "")
		fixture.Add(t, w.manager, "default")
		service := w.services("default", 1)[0]
		if want := w.name + "-f-default-" + uid + ".functions"; service.Address != want {
			t.Errorf("address %s, want %s", service.Address, want)
		}
		expect := func(want bool) {
			t.Helper()
			if got, err := w.manager.IsValid(service); got != want || err != nil {
				t.Errorf("IsValid: %v, %v; want %v", got, err, want)
			}
		}
		w.object("Service", "functions", uid, "")
		expect(false)
		w.object("Deployment", "functions", uid, "status: {availableReplicas: 0}")
		expect(false)
		w.object("Deployment", "functions", uid, "status: {availableReplicas: 1}")
		expect(true)
		w.Delete("Service", "functions", "obj")
		expect(false)
	})
}

func TestAMappedNamespaceIsWatchedWithTheSelectorUntilItsLastOwnerLeaves(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		for _, kind := range []string{"Deployment", "Service"} {
			w.Store(kind, "functions", "own", "metadata: {labels: {executorType: "+w.name+"}}")
			w.Store(kind, "functions", "other", "metadata: {labels: {executorType: poolmgr}}")
		}
		fixture.Add(t, w.manager, "default", "functions")
		deployments, deploymentsErr := w.manager.Deployments().List("functions")
		services, servicesErr := w.manager.Services().List("functions")
		assert.NoError(t, errors.Join(deploymentsErr, servicesErr))
		assert.Equal(t, [2]int{1, 1}, [2]int{len(deployments), len(services)}, "watched objects")
		assert.Equal(t, [2]string{"own", "own"}, [2]string{deployments[0].Name, services[0].Name})
		// Each tenant lists its Functions and Environments, and they share the other two lists.
		assert.Equal(t, 2*2+2, w.Requests()["list"], "lists")
		synctest.Wait()
		fixture.Remove(t, w.manager, "functions")
		shared := w.Watches("functions")
		fixture.Remove(t, w.manager, "default")
		if left := w.Watches("functions"); shared != 2 || left != 0 {
			t.Errorf("%d and then %d watches, want 2 and 0", shared, left)
		}
	})
}

func TestLongNamesAreCutAsFissionCutsThem(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		uid := w.function("a", strings.Repeat("x", 34), "")
		fixture.Add(t, w.manager, "a")
		if got, want := w.services("a", 1)[0].Name, w.name+"-"+strings.Repeat("x", 17)+"-a-"+uid; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestIdleFunctionsAreScaledDownToMinScale(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		uid := w.function("a", "f", "")
		w.object("Deployment", "a", uid, "spec: {replicas: 3}")
		fixture.Add(t, w.manager, "a")
		w.host.Take()
		w.reapAfter(w.idle-time.Second, "a")
		w.host.Expect(t)
		w.host.On("Scale", fixture.FailOnce())
		w.reapAfter(time.Second, "a")
		w.host.Expect(t, "Scale a/obj to 1")
		time.Sleep(time.Second)
		w.host.Expect(t, "Scale a/obj to 1")

		release, _ := w.manager.Cache().Acquire(w.services("a", 1)[0].Address)
		w.reapAfter(time.Hour, "a")
		w.host.Expect(t)
		release()

		w.function("a", "f", "idletimeout: 10")
		w.reapAfter(10*time.Second, "a")
		w.host.Expect(t, "Reconfigure a/f", "Scale a/obj to 1")
		w.object("Deployment", "a", uid, "spec: {replicas: 1}")
		w.reapAfter(time.Hour, "a")
		w.host.Expect(t)
	})
}

func TestFailedCallsAreRetriedAndKeepTheirOrder(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		w.host.On("Create a/f", fixture.FailOnce())
		w.function("a", "f", "")
		fixture.ExpectProblem(t, w.manager, "a", "function f: refused")
		w.services("a", 0)
		time.Sleep(time.Minute)
		w.host.Expect(t, "Create a/f", "Create a/f")

		gate, fail := make(chan struct{}), fixture.FailOnce()
		w.host.On("Undeploy", func(ctx context.Context) error { <-gate; return fail(ctx) })
		w.Delete("Function", "a", "f")
		w.function("a", "f", "")
		w.function("a", "g", "")
		w.host.Expect(t, "Undeploy a/f", "Create a/g")
		close(gate)
		time.Sleep(time.Minute)
		w.host.Expect(t, "Undeploy a/f", "Create a/f")
		fixture.ExpectActive(t, w.manager, "a")
	})
}

func TestAFailedRolloutIsMadeGoodWhenTheSpecGoesBack(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		w.function("a", "f", "")
		w.host.On("Rollout", fixture.FailOnce())
		w.function("a", "f", "secrets: [{name: s}]")
		w.function("a", "f", "")
		time.Sleep(time.Minute)
		w.host.Expect(t, "Create a/f", "Rollout a/f", "Rollout a/f")
	})
}

func TestAnAbandonedUndeployIsReportedAndBlocksNoSuccessor(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		w.function("a", "f", "")
		gate := make(chan struct{})
		w.host.On("Reconfigure", fixture.WaitFor(gate))
		w.host.On("Undeploy", func(context.Context) error { return lifecycle.Permanent(errors.New("never")) })
		w.function("a", "f", "retainPods: 1")
		w.Delete("Function", "a", "f")
		w.function("a", "f", "")
		close(gate)
		time.Sleep(time.Minute)
		w.host.Expect(t, "Create a/f", "Reconfigure a/f", "Undeploy a/f", "Create a/f")
		fixture.ExpectProblem(t, w.manager, "a", "never")
	})
}

func TestRemovalCancelsADeployAndWaitsForIt(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		w.host.On("Create", func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			return w.host.Record(ctx, "cancelled")
		})
		w.function("a", "f", "")
		fixture.Remove(t, w.manager, "a")
		w.host.Expect(t, "Create a/f", "cancelled", "stopped a: removed")
	})
}

func TestTheFirstDeployCanUseTheLookups(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		for i := range 200 { // a long replay, which the first calls overlap
			w.Store("Function", "a", "f"+strconv.Itoa(i), spec(w.name, ""))
		}
		var refused atomic.Int32
		w.host.On("Create", func(context.Context) error {
			fn := &fission.Function{}
			fn.Namespace = "a"
			if _, err := w.manager.Deployment(fn); !apierrors.IsNotFound(err) {
				refused.Add(1)
			}
			return nil
		})
		for range 5 {
			fixture.Add(t, w.manager, "a")
			w.host.Take()
			fixture.Remove(t, w.manager, "a")
		}
		if n := refused.Load(); n > 0 {
			t.Errorf("%d lookups were refused", n)
		}
	})
}

func TestAMalformedFunctionHarmsNoOther(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		w.function("a", "bad", "idletimeout: soon")
		w.function("a", "f", "")
		fixture.Add(t, w.manager, "a")
		fixture.ExpectProblem(t, w.manager, "a", "bad")
		w.function("a", "f", "idletimeout: soon")
		w.host.Expect(t, "Create a/f")
		w.function("a", "bad", "")
		w.Delete("Function", "a", "f")
		w.host.Expect(t, "Create a/bad", "Undeploy a/f")
		fixture.ExpectActive(t, w.manager, "a")
	})
}

func TestBadInputIsRefused(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager)
		_, noType := deployer.New(deployer.Preset{}, w.shared, w.host, deployer.Options{})
		_, badType := deployer.New(deployer.Preset{Type: "a b"}, w.shared, w.host, deployer.Options{})
		_, negative := deployer.New(deployer.Preset{Type: "x", IdleTimeout: -1}, w.shared, w.host, deployer.Options{})
		_, noShared := w.make(nil, w.host, deployer.Options{})
		_, noHost := w.make(w.shared, nil, deployer.Options{})
		_, noFunction := w.manager.IsValid(executor.Service{})
		for i, err := range []error{noType, badType, negative, noShared, noHost, noFunction, w.manager.AddNamespace(t.Context(), "")} {
			if err == nil {
				t.Errorf("case %d was accepted", i)
			}
		}
	})
}
