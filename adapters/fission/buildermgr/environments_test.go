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
	withRig(t, false, func(t *testing.T, r *rig) {
		r.environment("a", withBuilder)
		fixture.Add(t, r.environments, "a", "a")
		r.builders.Expect(t, "ensure a/env-2")
		fixture.Remove(t, r.environments, "a")
		fixture.Remove(t, r.environments, "a")
		assert.Equal(t, 0, r.Watches("a"), "open watches")
		fixture.Add(t, r.environments, "a")
		r.builders.Expect(t, "stopped a: removed", "ensure a/env-2")

		fixture.Remove(t, r.environments, "a")
		r.Delete("Environment", "a", "env")
		r.environment("a", withBuilder)
		fixture.Add(t, r.environments, "a")
		r.builders.Expect(t, "stopped a: removed", "ensure a/env-4")
		assert.SameItems(t, []string{"list", "watch"}, slices.Collect(maps.Keys(r.Requests())))
	})
}

func TestBuildersFollowTheirEnvironments(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		fixture.Add(t, r.environments, "default")
		for _, step := range [][]string{
			{"spec: {version: 1, builder: {image: one}}"},
			{withBuilder, "ensure builders/env-3"},
			{withBuilder},
			{"spec: {version: 2, builder: {image: two}}", "delete builders/env-3", "ensure builders/env-5"},
			{"spec: {version: 2}", "delete builders/env-5"},
			{withBuilder, "ensure builders/env-7"},
			{withBuilder},
		} {
			r.environment("default", step[0])
			r.builders.Expect(t, append([]string(nil), step[1:]...)...)
		}
		r.Delete("Environment", "default", "env")
		r.builders.Expect(t, "delete builders/env-7")
	})
}

func TestFailedBuilderCallsAreRetriedInOrderUnlessPermanent(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		fixture.Add(t, r.environments, "a")
		r.builders.On("ensure", fixture.FailOnce())
		r.builders.On("delete", fixture.FailOnce())
		r.environment("a", withBuilder)
		fixture.ExpectProblem(t, r.environments, "a", "environment env: refused")
		time.Sleep(time.Minute)
		r.environment("a", "spec: {builder: {image: two}}")
		time.Sleep(time.Minute)
		r.builders.Expect(t, "ensure a/env-2", "ensure a/env-2", "delete a/env-2", "delete a/env-2", "ensure a/env-3")
		fixture.ExpectActive(t, r.environments, "a")

		r.builders.On("delete", func(context.Context) error { return lifecycle.Permanent(errors.New("never")) })
		r.environment("a", withBuilder)
		time.Sleep(time.Minute)
		r.builders.Expect(t, "delete a/env-3", "ensure a/env-4")
		fixture.ExpectProblem(t, r.environments, "a", "never")
	})
}

func TestMalformedObjectsHarmNoOther(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.Store("Environment", "a", "bad-env", "spec: {version: two}")
		r.Store("Package", "a", "bad-package", "spec: {source: 7}")
		r.serve("a")
		fixture.Add(t, r.environments, "a")
		r.request("a", "p")
		r.builders.Expect(t, "ensure a/env-4")
		r.expect("running a/p", "build a/p", "succeeded a/p")
		fixture.ExpectProblem(t, r.environments, "a", "bad-env")
		fixture.ExpectProblem(t, r.packages, "a", "bad-package")
	})
}

func TestBadInputIsRefused(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		errs := make([]error, 5)
		_, errs[0] = buildermgr.NewEnvironmentWatcher(r.Fission(), nil, buildermgr.EnvironmentOptions{})
		_, errs[1] = buildermgr.NewEnvironmentWatcher(fission.Cluster{}, r.builders, buildermgr.EnvironmentOptions{})
		_, errs[2] = buildermgr.NewEnvironmentWatcher(r.Fission(), r.builders,
			buildermgr.EnvironmentOptions{Settings: fission.Settings{BuilderNamespace: "a b"}})
		_, errs[3] = buildermgr.NewPackageWatcher(nil, r.host, buildermgr.PackageOptions{})
		_, errs[4] = buildermgr.NewPackageWatcher(r.environments, nil, buildermgr.PackageOptions{})
		for _, opts := range []buildermgr.PackageOptions{
			{MaxBuilds: -1}, {MaxBuildsPerNamespace: -1}, {BuilderTimeout: -1}, {BuildTimeout: -1},
		} {
			_, err := buildermgr.NewPackageWatcher(r.environments, r.host, opts)
			errs = append(errs, err)
		}
		for i, err := range errs {
			if err == nil {
				t.Errorf("case %d was accepted", i)
			}
		}
	})
}
