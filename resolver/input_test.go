package resolver_test

import (
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

func TestBadSourceEndsRunAndIsNamed(t *testing.T) {
	var twice resolver.Manual[string]
	for want, sources := range map[string][]lifecycle.Source[string]{
		`invalid label selector "team in"`:    {resolver.Namespaces(newCluster().Namespaces(), "team in")},
		"client is nil":                       {resolver.Namespaces[*corev1.NamespaceList](nil, selector)},
		`invalid namespace name "Not_A_Name"`: {resolver.Static("a", "Not_A_Name")},
		"name is empty":                       {resolver.Static("a", "")},
		"use resolver.Namespaces":             {resolver.Static("*")},
		"never match":                         {resolver.Namespaces(newCluster().Namespaces(), "team=a,team=b")},
		"source is nil":                       {nil},
		"already running":                     {&twice, &twice},
		"panic: oops":                         {plainSource(func() error { panic("oops") })},
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lc := lifecycle.New[string](lifecycle.Options{})
				lc.Observe(func(e lifecycle.Event[string]) { t.Errorf("%s was added", e.Key) })
				assert.ErrorContains(t, lc.Run(t.Context(), resolver.New(append(sources, &sourcetest.Stub{})...)), want)
			})
		})
	}
}

func TestInvalidNamesNeverBecomeLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var manual resolver.Manual[string]
		var source sourcetest.Stub
		r := run(t, lifecycle.DispatchRemove, &manual, &source)
		for key, want := range map[string]string{"": "empty", "a.b": `invalid namespace name "a.b"`} {
			assert.ErrorContains(t, manual.Add(key), want)
			source.Add(key, "")
			assert.ErrorContains(t, r.lc.Health().SourceErr, want)
		}
		r.expectLive()
		r.expect()
	})
}

func TestSecondRunFailsAndLeavesTheFirstAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, lifecycle.DispatchRemove, resolver.Static("a"))
		assert.ErrorContains(t, runToError(t, r.Resolver), "twice")
		r.expectLive("a")
	})
}

func TestResolverKnowsNothingBeforeRun(t *testing.T) {
	live := resolver.New(resolver.Static("a"))
	assert.Equal(t, nil, live.Snapshot())
	assert.Equal(t, false, live.Has("a") || live.Synced())
}

func TestAnInvalidNamesErrorGoesWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var source sourcetest.Stub
		r := run(t, lifecycle.DispatchRemove, resolver.Filter(&source, func(string) bool { return true }))
		source.Add("Not_Valid", "")
		source.Add("", "")
		source.Report(nil)
		source.Remove("", lifecycle.Deselected)
		assert.ErrorContains(t, r.lc.Health().SourceErr, "Not_Valid")
		source.Remove("Not_Valid", lifecycle.Deselected)
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestNilArgumentsAreNamed(t *testing.T) {
	client := newCluster().ConfigMaps("system")
	for want, source := range map[string]lifecycle.Source[string]{
		"Filter": resolver.Filter(resolver.Static("a"), nil), "Except": resolver.Except(resolver.Static("a"), nil),
		"FromObjects": resolver.FromObjects[string, *corev1.ConfigMap](client, "", nil),
		`"a in b"`:    resolver.FromObjects(client, "a in b", keysOfObject),
	} {
		assert.ErrorContains(t, runToError(t, source), want)
	}
	nest := resolver.Nest[string, string](resolver.Static("a"), nil)
	assert.ErrorContains(t, runToError(t, nest), "Nest")
	err := resolver.Static("a").Run(t.Context(), lifecycle.Sink[string]{})
	assert.ErrorContains(t, err, "give the source to Lifecycle.Run")
}
