package router_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
)

// annotated leaves out an annotation that is "-".
func annotated(name, hosts, prefixes string) *corev1.Namespace {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}}
	for key, value := range map[string]string{
		router.AllowedHostsAnnotation: hosts, router.AllowedPrefixesAnnotation: prefixes,
	} {
		if value != "-" {
			namespace.Annotations[key] = value
		}
	}
	return namespace
}

// namespacesOf returns a client for a server that holds namespaces.
func namespacesOf(namespaces ...*corev1.Namespace) memserver.Client[*corev1.Namespace, *corev1.NamespaceList] {
	server := memserver.New("uid")
	for _, namespace := range namespaces {
		server.Put(namespace)
	}
	return server.Connect().Namespaces()
}

func TestAnnotationsSayWhatANamespaceMayClaim(t *testing.T) {
	for _, test := range []struct{ hosts, prefixes, host, path, refusal string }{
		{"-", "-", "", "/x", "neither the annotation"},
		{"", "-", "a.example", "/", "is not in"},
		{"a.example", "-", "A.example", "/", ""},
		{"a.example", "-", "", "/x", "must name a host"},
		{"a.example", "-", "b.a.example", "/x", "is not in"},
		{"*.a.example", "-", "c.b.a.example", "/x", ""},
		{"*.a.example", "-", "nota.example", "/x", "is not in"},
		{"\ufeff[\"b.example\", 'A.Example']\r\n", "-", "a.example", "/", ""},
		{"- b.example\n- \"*.a.example\" # the shop\n", "-", "x.a.example", "/", ""},
		{"- *.a.example", "-", "x.a.example", "/", "needs quotes"},
		{"-", `["", "/shop"]`, "", "/shop", "an entry is empty"},
		{"a.example, ${MORE}", "-", "a.example", "/", ""},
		{"https://a.example", "-", "a.example", "/",
			`"https://a.example" of fission.io/allowed-hosts is not a host name`},
		{"b.example, https://a.example", "-", "b.example", "/", ""},
		{"a.example // not b.example", "-", "b.example", "/", `"//" of fission.io/allowed-hosts is not a host name`},
		{"-", "/a / b", "", "/admin", `"b" of fission.io/allowed-prefixes is not a plain path`},
		{"-", "/shop", "", "/shop", ""},
		{"-", "/blog/, /shop/;", "any.example", "/shop/{page}", ""},
		{"-", "/", "", "/{all:.*}", ""},
		{"-", "/shop", "", "/shopping", "is under none"},
		{"-", "/shop", "", "/shop{rest:.*}", "is under none"},
		{"-", "/shop", "", "/", "is under none"},
		{"-", "shop", "", "/shop", `"shop" of fission.io/allowed-prefixes is not a plain path`},
		{"-", "/shop/*", "", "/shop/x", "is not a plain path"},
		{"a.example", "/shop", "a.example", "/x", "is under none"},
		{"a.example", "/shop", "", "/shop", "must name a host"},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			trigger := &fission.HTTPTrigger{Spec: fission.HTTPTriggerSpec{Host: test.host, Prefix: test.path}}
			_, err := router.ByAnnotations(annotated("a", test.hosts, test.prefixes), trigger)
			if test.refusal == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, test.refusal)
			}
		})
	}
}

func TestAnnotationsShareAPrefixConfineRivalsAndFollowTheirEdits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		namespaces := namespacesOf(annotated("api", "-", "/api"), annotated("orders", "-", "/api/orders"),
			annotated("rival", "-", "/own"))
		opts := router.Options{Policy: router.ByAnnotations, Namespaces: namespaces}
		r := newRig(t, opts)
		r.get("rival", "t", "prefix: /own/")
		r.get("api", "t", "prefix: /api/")
		r.get("orders", "t", "prefix: /api/orders/")
		fixture.Add(t, r.router, "rival", "api", "orders")
		r.get("rival", "t", "relativeurl: /api/login")
		for _, replica := range []*router.HTTPTriggerSet{r.router, r.replica(opts, "rival", "orders", "api")} {
			expect(t, replica, map[string]string{"GET /api/login": "api/f /login", "GET /api/orders/1": "orders/f /1"})
			fixture.ExpectActive(t, replica, "api")
			fixture.ExpectActive(t, replica, "orders")
			fixture.ExpectProblem(t, replica, "rival", "is under none")
		}
		expect(t, r.replica(opts, "rival"), map[string]string{"GET /api/login": "404"})

		for _, namespace := range []*corev1.Namespace{
			annotated("orders", "-", "-"), annotated("rival", "-", "/api/login"),
		} {
			_, err := namespaces.Update(t.Context(), namespace, metav1.UpdateOptions{})
			assert.NoError(t, err)
		}
		fixture.ExpectActive(t, r.router, "rival")
		expect(t, r.router, map[string]string{"GET /api/login": "rival/f /", "GET /api/orders/1": "api/f /orders/1"})
	})
}

// sharing returns a rig in which the namespaces a and b may both use /api, and a way to change that.
func sharing(t *testing.T) (r *rig, allow func(namespace, prefixes string)) {
	namespaces := namespacesOf(annotated("a", "-", "/api"), annotated("b", "-", "/api"))
	r = newRig(t, router.Options{Policy: router.ByAnnotations, Namespaces: namespaces})
	fixture.Add(t, r.router, "a", "b")
	return r, func(namespace, prefixes string) {
		_, err := namespaces.Update(t.Context(), annotated(namespace, "-", prefixes), metav1.UpdateOptions{})
		assert.NoError(t, err)
		synctest.Wait()
	}
}

func TestOfSharedTriggersThatRankAlikeTheFirstKeepsItsRequestsThroughEdits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := sharing(t)
		r.get("a", "t", "relativeurl: '/api/{id}'")
		r.get("b", "t", "relativeurl: '/api/{n:[0-9]}'")
		for _, path := range []string{"/api/{id}", "/api/{order}", "/api/{order:[0-9]+}"} {
			r.get("a", "t", "relativeurl: '"+path+"'")
			assert.Equal(t, "a", servedBy(r.router, "/api/1"), path)
			fixture.ExpectProblem(t, r.router, "b", "is shadowed")
		}
	})
}

func TestATriggerThatIsAllowedLateTakesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, allow := sharing(t)
		r.get("b", "t", "relativeurl: /x")
		r.get("b", "u", "relativeurl: /y")
		r.get("a", "u", "relativeurl: /y")
		r.get("a", "t", "relativeurl: /api/x")
		allow("a", "/x /y")
		r.get("a", "t", "relativeurl: /x")
		allow("b", "/x /y")
		assert.Equal(t, "a a", servedBy(r.router, "/x")+" "+servedBy(r.router, "/y"))
	})
}

func TestAnInvalidTriggerHoldsOnlyWhatThePolicyStillAllows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, allow := sharing(t)
		r.get("a", "t", "relativeurl: /api/x")
		r.get("b", "t", "relativeurl: /api/x")
		r.get("a", "t", "relativeurl: no-slash")
		assert.Equal(t, "404", servedBy(r.router, "/api/x"))
		allow("a", "/own")
		assert.Equal(t, "b", servedBy(r.router, "/api/x"))
	})
}

// The watches of client-go's fake ignore the field selector, so each tenant receives the events of
// every Namespace.
func TestAnotherNamespacesEventsChangeNoClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		namespaces := fake.NewClientset(annotated("a", "-", "/api"), annotated("b", "-", "/api")).CoreV1().Namespaces()
		r := newRig(t, router.Options{Policy: router.ByAnnotations, Namespaces: namespaces})
		fixture.Add(t, r.router, "a", "b")
		r.get("a", "t", "relativeurl: /api/x")
		r.get("b", "t", "relativeurl: /api/x")
		r.get("b", "refused", "relativeurl: /admin")
		expectClaims := func(err error) {
			t.Helper()
			assert.NoError(t, err)
			synctest.Wait()
			assert.Equal(t, "a", servedBy(r.router, "/api/x"))
			assert.Equal(t, "404", servedBy(r.router, "/admin"))
		}

		expectClaims(fixture.ErrOf(namespaces.Create(t.Context(), annotated("c", "-", "/"), metav1.CreateOptions{})))
		expectClaims(fixture.ErrOf(namespaces.Update(t.Context(), annotated("a", "-", "/"), metav1.UpdateOptions{})))
		expectClaims(namespaces.Delete(t.Context(), "c", metav1.DeleteOptions{}))
	})
}

func TestAPolicyOfYourOwnSharesRefusesAndMayPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := func(_ *corev1.Namespace, trigger *fission.HTTPTrigger) (router.Tenancy, error) {
			switch trigger.Name {
			case "shared":
				return router.Shared, nil
			case "refused":
				return router.Shared, errors.New("not today")
			case "panics":
				panic("boom")
			}
			return router.Exclusive, nil
		}
		// Hosts test their policies on client-go's fake, whose watches ignore the field selector.
		namespaces := fake.NewClientset(annotated("a", "-", "-"), annotated("b", "-", "-")).CoreV1().Namespaces()
		r := newRig(t, router.Options{Policy: policy, Namespaces: namespaces})
		r.get("a", "shared", "prefix: /api/")
		r.get("a", "kept", "prefix: /shop/")
		r.get("b", "specific", "prefix: /api/b/")
		r.get("b", "same", "prefix: /api/")
		r.get("b", "shared", "prefix: /shop/b/")
		r.get("b", "refused", "prefix: /refused/")
		r.get("b", "panics", "prefix: /panics/")
		fixture.Add(t, r.router, "a", "b")
		for target, want := range map[string]string{
			"/api/b/1": "b", "/api/1": "a", "/shop/b/1": "a", "/refused/": "404", "/panics/": "404",
		} {
			assert.Equal(t, want, servedBy(r.router, target), target)
		}
		fixture.ExpectActive(t, r.router, "a")
		for _, problem := range []string{
			"not today", "boom", `shared: GET "/shop/b/" is shadowed`, `same: GET "/api/" is shadowed`,
		} {
			fixture.ExpectProblem(t, r.router, "b", problem)
		}
		_, err := router.New(r.Fission(), r.host, router.Options{Policy: policy})
		assert.ErrorContains(t, err, "needs Options.Namespaces")
	})
}
