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
	inWorld(t, func(t *testing.T, w *world) {
		w.storeTemplates("heavy", "/{x:(?:.?){900}Z%d}", 200)
		w.get("heavy", "exact", "relativeurl: /exact")
		w.get("other", "t", "relativeurl: '/other/{x}'")
		fixture.Add(t, w.router, "heavy", "other")
		expectAdmitted := func(replica *router.HTTPTriggerSet, first, last int) {
			t.Helper()
			assert.Equal(t, last-first+1, replica.TemplatesTried("/exact")-1, "patterns that a request may run")
			assert.Equal(t, "heavy heavy", servedBy(replica, fmt.Sprint("/Z", first))+" "+servedBy(replica, fmt.Sprint("/Z", last)))
			assert.Equal(t, "404", servedBy(replica, fmt.Sprint("/Z", last+1)))
		}
		expectAdmitted(w.router, 0, 10)
		expect(t, w.router, map[string]string{"GET /exact": "heavy/f /", "GET /other/x": "other/f /"})
		fixture.ExpectProblem(t, w.router, "heavy", "too many steps")

		w.get("other", "first", "relativeurl: /Z11")
		w.Delete("HTTPTrigger", "heavy", "t0")
		assert.Equal(t, "other heavy", servedBy(w.router, "/Z11")+" "+servedBy(w.router, "/aZ11"), "a late admission takes nothing")
		w.Delete("HTTPTrigger", "other", "first")
		expectAdmitted(w.router, 1, 11)
		expectAdmitted(w.replica(router.Options{}, "heavy"), 1, 11)
	})
}

func TestDeletingTheWinnersOfOneRouteCostsTheSameForEach(t *testing.T) {
	for name, namespaces := range map[string]func(n int) int{"one namespace": func(int) int { return 1 }, "two": func(int) int { return 2 }, "many": func(n int) int { return n }} {
		t.Run(name, func(t *testing.T) {
			fixture.ExpectLinear(t, func(n int, measure func(func())) {
				inWorld(t, func(t *testing.T, w *world) {
					namespaceOf := func(i int) string { return fmt.Sprint("n", i%namespaces(n)) }
					for i := range n {
						w.Store("Function", namespaceOf(i), "f", "spec: {}")
						w.Store("HTTPTrigger", namespaceOf(i), fmt.Sprint("t", i), "spec: {functionref: {type: name, name: f}, "+getX+"}")
					}
					for i := range namespaces(n) {
						fixture.Add(t, w.router, namespaceOf(i))
					}
					synctest.Wait()
					if got := w.router.Contenders("/x"); got > 16 {
						t.Errorf("a request considers %d of %d routes", got, n)
					}
					// Each tenant of two loses or gains the route for all of its triggers at once, so those go in blocks.
					measure(func() {
						for first := range namespaces(n) {
							for i := first; i < n; i += namespaces(n) {
								w.Delete("HTTPTrigger", namespaceOf(i), fmt.Sprint("t", i))
							}
						}
					})
					assert.Equal(t, true, w.router.IsEmpty(), "the table is empty")
				})
			})
		})
	}
}

func TestADeepPathIsFiledAtABoundedDepth(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		deep := strings.Repeat("/x", 1000)
		w.get("a", "exact", "relativeurl: "+deep)
		w.get("b", "below", "prefix: "+deep+"/")
		fixture.Add(t, w.router, "a", "b")
		expect(t, w.router, map[string]string{"GET " + deep: "a/f /", "GET " + deep + "/y": "b/f /y", "GET " + deep[2:]: "404"})
		fixture.ExpectActive(t, w.router, "b")
	})
}
