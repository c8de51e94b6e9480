package poolmgr_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/lifecycle"
)

func TestPoolSizeFollowsTheEnvironment(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.serve("a")
		for spec, size := range map[string]string{
			"version: 2, poolsize: 9": "3",
			"version: 3, poolsize: 9": "9",
			"version: 3":              "0",
			"version: 3, poolsize: 9, allowedFunctionsPerContainer: infinite": "1",
			"version: 1, allowedFunctionsPerContainer: infinite":              "1",
		} {
			r.Apply("Environment", "a", "go", "spec: {"+spec+"}")
			r.host.Expect(t, "ensure a/go "+size)
		}
	})
}

func TestFailedCallsAreRetriedInOrderAndHoldUpNoOtherObject(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.env("a", "go", 1)
		r.serve("a")
		r.host.On("delete pool", func(context.Context) error { return errors.New("down") })
		r.Delete("Environment", "a", "go")
		r.env("a", "go", 2)
		r.env("a", "py", 1)
		r.host.Expect(t, "delete pool a/go", "delete pool a/go", "ensure a/py 1")
		fixture.ExpectProblem(t, r.pools, "a", "down")
		r.host.On("delete pool", nil)
		time.Sleep(time.Minute)
		r.host.Expect(t, "delete pool a/go", "ensure a/go 2")
		fixture.ExpectActive(t, r.pools, "a")
	})
}

func TestAMalformedEnvironmentIsReportedAndHarmsNoOther(t *testing.T) {
	for _, size := range []string{"many", "-1"} {
		withRig(t, func(t *testing.T, r *rig) {
			body := "spec: {version: 3, poolsize: " + size + "}"
			r.Apply("Environment", "a", "broken", body)
			r.env("a", "go", 1)
			fixture.Add(t, r.pools, "a")
			r.host.Expect(t, "ensure a/go 1")
			fixture.ExpectProblem(t, r.pools, "a", "broken")
			r.env("a", "broken", 2)
			r.host.Expect(t, "ensure a/broken 2")
			fixture.ExpectActive(t, r.pools, "a")

			r.Apply("Environment", "a", "broken", body)
			r.host.Expect(t)
			r.Delete("Environment", "a", "broken")
			r.host.Expect(t, "delete pool a/broken")
			fixture.ExpectActive(t, r.pools, "a")
		})
	}
}

func TestAnEnvironmentKeepsOnePoolThroughEditsAndRelabelling(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		h := r.useStockHost()
		for i := range 4 {
			r.Apply("Environment", "a", "go", fmt.Sprintf("{metadata: {annotations: {n: '%d'}}, spec: {version: 3}}", i))
			fixture.Add(t, r.pools, "a")
			h.Expect(t, fmt.Sprintf("ensure, exists %t", i > 0))
			fixture.Remove(t, r.pools, "a")
			h.Take()
		}
		r.expectAfter(time.Hour, "Deployment", "a", "poolmgr-go-a-2")
	})
}

func TestAnEditMakesNoSecondPoolWhileTheWatchLags(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.useStockHost()
		r.Lag("Deployment")
		fixture.Add(t, r.pools, "a")
		r.env("a", "go", 1)
		r.env("a", "go", 2)
		r.expectAfter(0, "Deployment", "a", "poolmgr-go-a-2")
	})
}

func TestOfSeveralPoolsTheNewestStays(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.useStockHost()
		env := r.env("a", "go", 1)
		for _, name := range []string{"z", "y", "x"} {
			r.deployment(env, name)
			time.Sleep(time.Second)
		}
		fixture.Add(t, r.pools, "a")
		r.expectAfter(time.Second, "Deployment", "a", "x")
		r.deployment(env, "of-an-older-replica")
		r.expectAfter(time.Second, "Deployment", "a", "of-an-older-replica")
	})
}

func TestAPoolThatIsDeletedByHandOrCannotBeUpdatedIsMadeAgain(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		h := r.useStockHost()
		r.env("a", "go", 1)
		fixture.Add(t, r.pools, "a")
		h.Take()
		r.Delete("Deployment", "a", "poolmgr-go-a-2")
		h.Expect(t, "ensure, exists false")

		h.On("ensure, exists true", func(context.Context) error { return fixture.SelectorRefusal("go") })
		r.env("a", "go", 2)
		r.expectAfter(time.Minute, "Deployment", "a", "poolmgr-go-a-2")
		h.Expect(t, "ensure, exists true", "ensure, exists false")
		fixture.ExpectActive(t, r.pools, "a")
	})
}

func TestAPoolThatIsReplacedForItsSelectorLosesItsSpecializedPods(t *testing.T) {
	for _, refusal := range []error{fixture.SelectorRefusal("go"), lifecycle.Permanent(fixture.SelectorRefusal("go"))} {
		withRig(t, func(t *testing.T, r *rig) {
			h := r.useStockHost()
			env := r.env("a", "go", 1)
			r.function(env, "f", "retainPods: 1")
			fixture.Add(t, r.pools, "a")
			h.Take()
			r.specialize(env, "f", "p")
			h.On("ensure, exists true", func(context.Context) error { return refusal })
			r.env("a", "go", 2)
			r.expectCached("a")
			r.expectAfter(time.Minute, "Pod", "a")
			h.Expect(t, "ensure, exists true", "ensure, exists false")
			fixture.ExpectActive(t, r.pools, "a")
		})
	}
}
