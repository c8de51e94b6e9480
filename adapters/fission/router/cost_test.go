package router_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/assert"
)

func TestANamespacesOldestTemplatesFitItsBudgetOnEveryReplica(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.storeTemplates("heavy", "/{x:(?:.?){900}Z%d}", 200)
		r.get("heavy", "exact", "relativeurl: /exact")
		r.get("other", "t", "relativeurl: '/other/{x}'")
		fixture.Add(t, r.router, "heavy", "other")
		expectAdmitted := func(replica *router.HTTPTriggerSet, first, last int) {
			t.Helper()
			assert.Equal(t, last-first+1, replica.TemplatesTried("/exact")-1, "patterns that a request may run")
			assert.Equal(t, "heavy heavy",
				servedBy(replica, fmt.Sprint("/Z", first))+" "+servedBy(replica, fmt.Sprint("/Z", last)))
			assert.Equal(t, "404", servedBy(replica, fmt.Sprint("/Z", last+1)))
		}
		expectAdmitted(r.router, 0, 10)
		expect(t, r.router, map[string]string{"GET /exact": "heavy/f /", "GET /other/x": "other/f /"})
		fixture.ExpectProblem(t, r.router, "heavy", "too many steps")

		r.get("other", "first", "relativeurl: /Z11")
		r.Delete("HTTPTrigger", "heavy", "t0")
		assert.Equal(t, "other heavy", servedBy(r.router, "/Z11")+" "+servedBy(r.router, "/aZ11"),
			"a late admission takes nothing")
		r.Delete("HTTPTrigger", "other", "first")
		expectAdmitted(r.router, 1, 11)
		expectAdmitted(r.replica(router.Options{}, "heavy"), 1, 11)
	})
}

func TestDeletingTheWinnersOfOneRouteCostsTheSameForEach(t *testing.T) {
	for name, namespaces := range map[string]func(n int) int{
		"one namespace": func(int) int { return 1 },
		"two":           func(int) int { return 2 },
		"many":          func(n int) int { return n },
	} {
		t.Run(name, func(t *testing.T) {
			fixture.ExpectLinear(t, func(n int, measure func(func())) {
				withRig(t, func(t *testing.T, r *rig) {
					namespaceOf := func(i int) string { return fmt.Sprint("n", i%namespaces(n)) }
					for i := range n {
						r.Store("Function", namespaceOf(i), "f", "spec: {}")
						r.Store("HTTPTrigger", namespaceOf(i), fmt.Sprint("t", i),
							"spec: {functionref: {type: name, name: f}, "+getX+"}")
					}
					for i := range namespaces(n) {
						fixture.Add(t, r.router, namespaceOf(i))
					}
					synctest.Wait()
					if got := r.router.Contenders("/x"); got > 16 {
						t.Errorf("a request considers %d of %d routes", got, n)
					}
					// Each tenant of two loses or gains the route for all of its triggers at once, so those go in blocks.
					measure(func() {
						for first := range namespaces(n) {
							for i := first; i < n; i += namespaces(n) {
								r.Delete("HTTPTrigger", namespaceOf(i), fmt.Sprint("t", i))
							}
						}
					})
					assert.Equal(t, true, r.router.IsEmpty(), "the table is empty")
				})
			})
		})
	}
}

func TestAPathDeeperThanTheTreeIsMatched(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		deep := strings.Repeat("/x", 1000)
		r.get("a", "exact", "relativeurl: "+deep)
		r.get("b", "below", "prefix: "+deep+"/")
		fixture.Add(t, r.router, "a", "b")
		expect(t, r.router,
			map[string]string{"GET " + deep: "a/f /", "GET " + deep + "/y": "b/f /y", "GET " + deep[2:]: "404"})
		fixture.ExpectActive(t, r.router, "b")
	})
}

func (r *rig) storeTemplates(namespace, format string, n int) {
	r.Store("Function", namespace, "f", "spec: {}")
	for i := range n {
		r.Store("HTTPTrigger", namespace, fmt.Sprint("t", i),
			fmt.Sprintf("spec: {functionref: {type: name, name: f}, method: GET, relativeurl: %q}",
				fmt.Sprintf(format, i)))
	}
}

func TestALookupTriesFewOfTheTemplatesUnderOneDirectory(t *testing.T) {
	for template, path := range map[string]string{
		"/api/{version}/r%d":            "/api/v1/r77",
		"/api/{v:v[0-9]+}/all/r%d/{id}": "/api/v1/all/r77/x",
		"/api/{rest:.*}/r%d":            "/api/a/b/r77",
		"/api/r%d-{id}":                 "/api/r77-x",
		"/api/{id}.r%d":                 "/api/x.r77",
	} {
		withRig(t, func(t *testing.T, r *rig) {
			r.storeTemplates("a", template, 200)
			fixture.Add(t, r.router, "a")
			r.expect("GET "+path, "a/f /")
			r.expect("PUT "+path, "405")
			r.expect("GET "+strings.Replace(path, "r77", "r777", 1), "404")
			if tried := r.router.TemplatesTried(path); tried > 2 {
				t.Errorf("%s: a lookup tries %d templates", template, tried)
			}
			r.Delete("HTTPTrigger", "a", "t77")
			r.expect("GET "+path, "404")
		})
	}
}

func TestAHugeTemplateIsItsOwnTriggersProblem(t *testing.T) {
	for _, template := range []string{
		strings.Repeat("/{a}", 5000), strings.Repeat("/{a}", 300), "/{a:x{1000}}/{b:y{1000}}/{c:z{1000}}",
	} {
		withRig(t, func(t *testing.T, r *rig) {
			r.route("a", "huge", fmt.Sprintf("method: GET, relativeurl: %q", template))
			r.route("a", "fine", `method: GET, relativeurl: "/{id:[a-z]{1,63}}"`)
			fixture.Add(t, r.router, "a")
			fixture.ExpectProblem(t, r.router, "a", "the limit is")
			r.expect("GET /x", "a/fine /")
		})
	}
}
