package router_test

import (
	"context"
	"errors"
	"testing"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/assert"
)

type outcomeHost struct {
	silentHost
}

func (h *outcomeHost) TriggerOutcome(ctx context.Context, trigger *fission.HTTPTrigger, problem error) error {
	return h.Record(ctx, "%s: %v", trigger.Name, problem)
}

func TestAHostLearnsEachTriggersOutcomeWhenItChanges(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		h := &outcomeHost{}
		set, err := router.New(r.Fission(), h, router.Options{})
		assert.NoError(t, err)
		fixture.Add(t, set, "a")
		const spec = "method: GET, relativeurl: /x"
		r.route("a", "old", spec)
		r.route("a", "new", spec)
		h.Expect(t, "old: <nil>", `new: GET "/x" is also the route of the older trigger old`)
		r.trigger("a", "old", spec) // as a write of its conditions
		h.Expect(t)
		r.Delete("Function", "a", "old")
		h.Expect(t, `old: function "old" does not exist, or has no handler yet`)
		r.Delete("HTTPTrigger", "a", "old")
		h.Expect(t, "new: <nil>")
	})
}

type reasonHost struct{ silentHost }

func (h *reasonHost) TriggerOutcome(ctx context.Context, trigger *fission.HTTPTrigger, err error) error {
	var problem *router.Problem
	if !errors.As(err, &problem) {
		return nil
	}
	return h.Record(ctx, "%s %s: %v", trigger.Name, problem.Reason, problem)
}

func TestAnOutcomeHasAReasonAndNamesNothingOfAnotherTenant(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		h := &reasonHost{}
		set, err := router.New(r.Fission(), h, router.Options{PatternSteps: 3})
		assert.NoError(t, err)
		r.get("secret-tenant", "secret-name", "relativeurl: '/{secret:x}'")
		r.get("a", "shadowed", "relativeurl: /x")
		r.get("a", "first", "relativeurl: /y")
		r.get("a", "second", "relativeurl: /y")
		r.get("a", "invalid", "relativeurl: z")
		r.get("a", "large", "relativeurl: '/z/{n:[0-9]{4}}'")
		r.trigger("a", "lonely", "method: GET, relativeurl: /lonely")
		fixture.Add(t, set, "secret-tenant", "a")
		h.ExpectInAnyOrder(t,
			`shadowed Shadowed: GET "/x" is shadowed: another namespace had some or all of its requests first`,
			`second Duplicate: GET "/y" is also the route of the older trigger first`,
			`invalid Invalid: the path "z" does not begin with a slash`,
			`large OverBudget: the namespace's templates up to this one have too many steps, and the limit is 3`,
			`lonely FunctionNotFound: function "lonely" does not exist, or has no handler yet`,
		)
	})
}

func TestAConflictNamesTheMethodThatIsLost(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.route("a", "read", getX+", corsConfig: {}")
		r.route("a", "write", "method: POST, relativeurl: /x, corsConfig: {}")
		fixture.Add(t, r.router, "a")
		r.expect("POST /x", "a/write /")
		fixture.ExpectProblem(t, r.router, "a", `OPTIONS "/x" is also the route of the older trigger read`)
		r.trigger("a", "read", "method: POST, relativeurl: /x")
		fixture.ExpectProblem(t, r.router, "a", `POST "/x" is also the route of the older trigger read`)
	})
}

func TestABadTriggerIsReportedAndHarmsNoOther(t *testing.T) {
	const ref = "functionref: {type: name, name: f}, "
	weights := func(w string) string {
		return getX + ", functionref: {type: function-weights, functionweights: {" + w + "}}"
	}
	for spec, problem := range map[string]string{
		ref + "method: GET":                                "does not begin with a slash",
		ref + "method: GET, relativeurl: x":                "does not begin with a slash",
		ref + "method: GET, relativeurl: /x//y":            "not clean",
		ref + "method: GET, relativeurl: '/{a'":            "unbalanced braces",
		ref + "method: GET, relativeurl: '/{a:(x|y)}'":     "capturing groups",
		ref + "method: GET, relativeurl: '/{a:[}'":         "invalid template",
		ref + "method: FETCH, relativeurl: /x":             `unknown method "FETCH"`,
		ref + getX + ", host: 'a b'":                       "invalid host",
		ref + "relativeurl: /y":                            "no method",
		ref + "methods: 7, relativeurl: /x":                "httptriggers.fission.io a/bad",
		getX + ", functionref: {type: label}":              "unknown functionref type",
		getX + ", functionref: {type: name}":               "has no name",
		weights("f: 0"):                                    "above zero",
		weights("f: -1"):                                   "out of range",
		weights("f: 9223372036854775807, g: 922337203685"): "out of range",
	} {
		t.Run(spec, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.Apply("HTTPTrigger", "a", "bad", "spec: {"+spec+"}")
				r.route("a", "f", "method: GET, relativeurl: /good")
				fixture.Add(t, r.router, "a")
				expect(t, r.router, map[string]string{"GET /good": "a/f /", "GET /x": "404"})
				fixture.ExpectProblem(t, r.router, "a", problem)
				r.Delete("HTTPTrigger", "a", "bad")
				fixture.ExpectActive(t, r.router, "a")
			})
		})
	}
}
