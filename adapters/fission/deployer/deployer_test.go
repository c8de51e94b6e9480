package deployer_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clienttesting "k8s.io/client-go/testing"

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
		if verbs := w.Requests(); len(verbs) != 2 {
			t.Errorf("requests %v, want only lists and watches", verbs)
		}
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
		fixture.ExpectProblem(t, w.manager, "a", "")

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
		fixture.Add(t, w.manager, "default", "functions")
		var selectors []string
		for _, action := range w.Client.Actions() {
			if list, ok := action.(clienttesting.ListAction); ok && action.GetResource().Group != "fission.io" {
				selectors = append(selectors, list.GetListRestrictions().Labels.String())
			}
		}
		if want := "executorType=" + w.name; len(selectors) != 2 || selectors[0] != want || selectors[1] != want {
			t.Errorf("selectors %q, want %s twice", selectors, want)
		}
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
		w.host.On("Scale", failOnce())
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
		w.host.On("Create a/f", failOnce())
		w.function("a", "f", "")
		fixture.ExpectProblem(t, w.manager, "a", "function f: refused")
		w.services("a", 0)
		time.Sleep(time.Minute)
		w.host.Expect(t, "Create a/f", "Create a/f")

		gate, fail := make(chan struct{}), failOnce()
		w.host.On("Undeploy", func(ctx context.Context) error { <-gate; return fail(ctx) })
		w.Delete("Function", "a", "f")
		w.function("a", "f", "")
		w.function("a", "g", "")
		w.host.Expect(t, "Undeploy a/f", "Create a/g")
		close(gate)
		time.Sleep(time.Minute)
		w.host.Expect(t, "Undeploy a/f", "Create a/f")
		fixture.ExpectProblem(t, w.manager, "a", "")
	})
}

func TestAFailedRolloutIsMadeGoodWhenTheSpecGoesBack(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		w.function("a", "f", "")
		w.host.On("Rollout", failOnce())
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
		w.host.On("Reconfigure", func(context.Context) error { <-gate; return nil })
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
		fixture.ExpectProblem(t, w.manager, "a", "")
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
