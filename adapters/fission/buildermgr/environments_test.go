package buildermgr_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestBuildersSurviveRemovalAndANewTenantInheritsNone(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		w.environment("a", withBuilder)
		fixture.Add(t, w.environments, "a", "a")
		w.builders.Expect(t, "ensure a/env-2")
		fixture.Remove(t, w.environments, "a")
		fixture.Remove(t, w.environments, "a")
		assert.Equal(t, 0, w.Watches("a"), "open watches")
		fixture.Add(t, w.environments, "a")
		w.builders.Expect(t, "stopped a: removed", "ensure a/env-2")

		fixture.Remove(t, w.environments, "a")
		w.Delete("Environment", "a", "env")
		w.environment("a", withBuilder)
		fixture.Add(t, w.environments, "a")
		w.builders.Expect(t, "stopped a: removed", "ensure a/env-4")
		assert.SameItems(t, []string{"list", "watch"}, slices.Collect(maps.Keys(w.Requests())))
	})
}

func TestBuildersFollowTheirEnvironments(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		fixture.Add(t, w.environments, "default")
		for _, step := range [][]string{
			{"spec: {version: 1, builder: {image: one}}"},
			{withBuilder, "ensure builders/env-3"},
			{withBuilder},
			{"spec: {version: 2, builder: {image: two}}", "delete builders/env-3", "ensure builders/env-5"},
			{"spec: {version: 2}", "delete builders/env-5"},
			{withBuilder, "ensure builders/env-7"},
			{withBuilder},
		} {
			w.environment("default", step[0])
			w.builders.Expect(t, append([]string(nil), step[1:]...)...)
		}
		w.Delete("Environment", "default", "env")
		w.builders.Expect(t, "delete builders/env-7")
	})
}

func TestFailedBuilderCallsAreRetriedInOrderUnlessPermanent(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		fixture.Add(t, w.environments, "a")
		w.builders.On("ensure", fixture.FailOnce())
		w.builders.On("delete", fixture.FailOnce())
		w.environment("a", withBuilder)
		fixture.ExpectProblem(t, w.environments, "a", "environment env: refused")
		time.Sleep(time.Minute)
		w.environment("a", "spec: {builder: {image: two}}")
		time.Sleep(time.Minute)
		w.builders.Expect(t, "ensure a/env-2", "ensure a/env-2", "delete a/env-2", "delete a/env-2", "ensure a/env-3")
		fixture.ExpectActive(t, w.environments, "a")

		w.builders.On("delete", func(context.Context) error { return lifecycle.Permanent(errors.New("never")) })
		w.environment("a", withBuilder)
		time.Sleep(time.Minute)
		w.builders.Expect(t, "delete a/env-3", "ensure a/env-4")
		fixture.ExpectProblem(t, w.environments, "a", "never")
	})
}

func TestMalformedObjectsHarmNoOther(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		w.Store("Environment", "a", "bad-env", "spec: {version: two}")
		w.Store("Package", "a", "bad-package", "spec: {source: 7}")
		w.serve("a")
		fixture.Add(t, w.environments, "a")
		w.request("a", "p")
		w.builders.Expect(t, "ensure a/env-4")
		w.expect("running a/p", "build a/p", "succeeded a/p")
		fixture.ExpectProblem(t, w.environments, "a", "bad-env")
		fixture.ExpectProblem(t, w.packages, "a", "bad-package")
	})
}

func TestBadInputIsRefused(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		errs := make([]error, 5)
		_, errs[0] = buildermgr.NewEnvironmentWatcher(w.Fission(), nil, buildermgr.EnvironmentOptions{})
		_, errs[1] = buildermgr.NewEnvironmentWatcher(fission.Cluster{}, w.builders, buildermgr.EnvironmentOptions{})
		_, errs[2] = buildermgr.NewEnvironmentWatcher(w.Fission(), w.builders, buildermgr.EnvironmentOptions{Settings: fission.Settings{BuilderNamespace: "a b"}})
		_, errs[3] = buildermgr.NewPackageWatcher(nil, w.host, buildermgr.PackageOptions{})
		_, errs[4] = buildermgr.NewPackageWatcher(w.environments, nil, buildermgr.PackageOptions{})
		for _, opts := range []buildermgr.PackageOptions{{MaxBuilds: -1}, {MaxBuildsPerNamespace: -1}, {BuilderTimeout: -1}, {BuildTimeout: -1}} {
			_, err := buildermgr.NewPackageWatcher(w.environments, w.host, opts)
			errs = append(errs, err)
		}
		for i, err := range errs {
			if err == nil {
				t.Errorf("case %d was accepted", i)
			}
		}
	})
}
