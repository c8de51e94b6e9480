package router_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// get creates a function "f" and a trigger for it, a second after whatever came before.
func (w *world) get(namespace, name, spec string) {
	time.Sleep(time.Second)
	if w.Get("Function", namespace, "f") == nil {
		w.Apply("Function", namespace, "f", "spec: {}")
	}
	w.Apply("HTTPTrigger", namespace, name, "spec: {functionref: {type: name, name: f}, method: GET, "+spec+"}")
}

// replica returns another router on the same cluster.
func (w *world) replica(opts router.Options, namespaces ...string) *router.HTTPTriggerSet {
	other, err := router.New(w.Fission(), w.host, opts)
	assert.NoError(w.t, err)
	fixture.Add(w.t, other, namespaces...)
	return other
}

func TestAYoungerTriggerGetsOnlyTheRequestsThatAreLeft(t *testing.T) {
	for _, test := range []struct{ owner, rival, kept, left string }{
		{"host: shop.example, prefix: /", "relativeurl: /login", "http://shop.example/login", "http://other.example/login"},
		{"prefix: /shop/", "prefix: /shop/admin/", "/shop/admin/x", ""},
		{"prefix: /shop/", "relativeurl: '/shop/{page}'", "/shop/cart", ""},
		{"prefix: /shop/", "host: x.example, relativeurl: /shop/cart", "http://x.example/shop/cart", ""},
		{"relativeurl: /shop/cart", "host: x.example, prefix: /", "http://x.example/shop/cart", "http://x.example/y"},
		{"prefix: /shop/admin", "prefix: /shop", "/shop/admin/x", "/shop/x"},
		{"relativeurl: '/u/{id:[0-9]+}'", "relativeurl: /u/7", "/u/7", ""},
		{"relativeurl: '/u/{id:[0-9]+}'", "relativeurl: '/u/{name}'", "/u/7", "/u/x"},
		{"relativeurl: '/{a}/x'", "relativeurl: '/y/{b}'", "/y/x", "/y/z"},
		{"relativeurl: '/{file:.*}.png'", "prefix: /img/", "/img/a/b.png", "/img/a"},
		{"relativeurl: '/{all:.*}'", "relativeurl: /x", "/x", ""},
	} {
		t.Run(test.owner+" and "+test.rival, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				fixture.Add(t, w.router, "owner", "rival")
				w.get("owner", "t", test.owner)
				w.get("rival", "t", test.rival)
				replicas := []*router.HTTPTriggerSet{w.router, w.replica(router.Options{}, "rival", "owner"), w.replica(router.Options{}, "owner", "rival")}
				for _, replica := range replicas {
					assert.Equal(t, "owner", servedBy(replica, test.kept))
					if test.left != "" {
						assert.Equal(t, "rival", servedBy(replica, test.left))
					}
					fixture.ExpectActive(t, replica, "owner")
					fixture.ExpectProblem(t, replica, "rival", "is shadowed")
				}
				w.Delete("HTTPTrigger", "owner", "t")
				assert.Equal(t, "rival", servedBy(w.router, test.kept))
				fixture.ExpectActive(t, w.router, "rival")
			})
		})
	}
}

func TestTriggersThatShareNoRequestAreNotShadowed(t *testing.T) {
	for _, specs := range [][2]string{
		{"host: a.example, prefix: /", "host: b.example, prefix: /"},
		{"prefix: /shop", "prefix: /shopping"},
		{"relativeurl: '/u/{id:[0-9]+}'", "relativeurl: '/u/{name:[a-z]+}'"},
		{"relativeurl: '/{a}/x'", "relativeurl: '/{a}/y'"},
		{"relativeurl: '/{a}'", "prefix: /x/"},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.get("a", "t", specs[0])
			w.get("b", "t", specs[1])
			fixture.Add(t, w.router, "a", "b")
			fixture.ExpectActive(t, w.router, "b")
		})
	}
}

func TestTheCatchAllYieldsToEveryoneButAYoungerOne(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.router, "site", "shop", "late")
		w.get("site", "t", "prefix: /")
		w.get("shop", "t", "relativeurl: '/{page}'")
		w.get("late", "t", "prefix: /")
		expect(t, w.router, map[string]string{"GET /cart": "shop/f /", "GET /a/b": "site/f /a/b"})
		fixture.ExpectActive(t, w.router, "site")
		fixture.ExpectActive(t, w.router, "shop")
		fixture.ExpectProblem(t, w.router, "late", "is shadowed")

		w.get("site", "t", "prefix: /, methods: [PUT]")
		w.expect("GET /a/b", "site/f /a/b")
		w.get("site", "t", "relativeurl: /cart") // It has matched that the longest, but never served it.
		w.expect("GET /cart", "shop/f /")
	})
}

func TestAnOwnerMayRefineItsRoutesAndNoRivalDegradesIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.router, "owner", "rival")
		w.get("owner", "all", "prefix: /shop/")
		w.get("rival", "t", "relativeurl: /shop/cart")
		w.route("owner", "cart", "method: GET, relativeurl: /shop/cart")
		w.expect("GET /shop/cart", "owner/cart /")
		fixture.ExpectActive(t, w.router, "owner")
		w.Delete("HTTPTrigger", "owner", "all")
		w.expect("GET /shop/cart", "rival/f /")
		fixture.ExpectProblem(t, w.router, "owner", "is shadowed")
	})
}

func TestAnEditClaimsOnlyWhatIsLeftAndKeepsWhatItHad(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.router, "old", "owner", "waiting")
		w.get("old", "t", "prefix: /a/x/")
		w.get("owner", "t", "prefix: /a/y/")
		w.get("waiting", "t", "relativeurl: /a/x/1")
		for range 40 { // More edits than a claim remembers.
			for _, prefix := range []string{"/a/", "/a/x/"} {
				w.get("old", "t", "prefix: "+prefix)
				assert.Equal(t, "owner old", servedBy(w.router, "/a/y/1")+" "+servedBy(w.router, "/a/x/1"))
			}
		}
		w.get("old", "t", "prefix: /a/")
		w.get("waiting", "later", "relativeurl: /a/z")
		assert.Equal(t, "old", servedBy(w.router, "/a/z"))
		fixture.ExpectProblem(t, w.router, "old", "is shadowed")
		fixture.ExpectActive(t, w.router, "owner")

		// What it has let go is no longer its own.
		w.get("old", "t", "prefix: /elsewhere/")
		w.get("old", "t", "prefix: /a/x/")
		assert.Equal(t, "waiting", servedBy(w.router, "/a/x/1"))
	})
}

func TestAnOldTriggerThatBecomesUsableIsANewcomer(t *testing.T) {
	for _, unusable := range []string{"relativeurl: no-slash", "relativeurl: /x, methods: 7"} {
		inWorld(t, func(t *testing.T, w *world) {
			w.get("old", "t", unusable)
			fixture.Add(t, w.router, "old", "owner")
			w.get("owner", "t", "relativeurl: /x")
			w.get("old", "t", "relativeurl: /x")
			assert.Equal(t, "owner", servedBy(w.router, "/x"))
		})
	}
}

func TestATypoInTheOwnersTriggerGivesItsRivalNothing(t *testing.T) {
	for _, typo := range []string{"host: 'shop.example:443', prefix: /", "host: shop.example, prefix: /, methods: [PSOT]"} {
		inWorld(t, func(t *testing.T, w *world) {
			fixture.Add(t, w.router, "owner", "rival")
			w.get("owner", "t", "host: shop.example, prefix: /")
			w.get("rival", "t", "relativeurl: /login")
			w.get("owner", "t", typo)
			w.get("owner", "t", typo+", keepPrefix: true")
			w.expect("GET http://shop.example/login", "404")
			w.get("owner", "t", "host: shop.example, prefix: /")
			w.expect("GET http://shop.example/login", "owner/f /login")
			w.expect("GET http://Shop.example.:80/login", "owner/f /login")
		})
	}
}

func TestAnEditThatKeepsThePathNeedsNoStepsToKeepItsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, router.Options{PatternSteps: 4})
		fixture.Add(t, w.router, "owner", "rival")
		w.get("owner", "other", "relativeurl: '/old/{id:[0-9]{4}}'")
		w.get("owner", "other", "relativeurl: /new")
		w.get("owner", "t", "relativeurl: '/pay/{id}'")
		w.get("rival", "t", "prefix: /pay/")
		w.get("owner", "t", "relativeurl: '/pay/{order}', methods: [POST]")
		assert.Equal(t, "owner", servedBy(w.router, "/pay/1"))
	})
}

func TestReplicasAgreeOnATieWhicheverTriggerIsWrittenTo(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.router, "a", "b")
		w.route("b", "f", getX)
		w.route("a", "f", getX)
		winner := servedBy(w.router, "/x")
		for _, namespace := range []string{"b", "a"} {
			w.trigger(namespace, "f", getX)
			assert.Equal(t, winner, servedBy(w.router, "/x"))
			assert.Equal(t, winner, servedBy(w.replica(router.Options{}, "a", "b"), "/x"))
		}
	})
}

// A failingHost lets a test fail a namespace, and hold up its next start.
type failingHost struct {
	*host
	failures chan error
}

func (h failingHost) NamespaceStarted(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if scope.Key() != "owner" {
		return nil
	}
	scope.Go(func(ctx context.Context) error {
		select {
		case err := <-h.failures:
			return err
		case <-ctx.Done():
			return nil
		}
	})
	return h.Record(ctx, "start")
}

// contest serves an owner's /x and a waiting rival, and returns a function that fails the owner.
func (w *world) contest() (fail func()) {
	h := failingHost{w.host, make(chan error)}
	var err error
	w.router, err = router.New(w.Fission(), h, router.Options{})
	assert.NoError(w.t, err)
	w.get("owner", "t", "relativeurl: /x")
	w.get("rival", "t", "relativeurl: /x")
	fixture.Add(w.t, w.router, "owner", "rival")
	return func() {
		h.failures <- errors.New("failed")
		time.Sleep(time.Minute)
	}
}

func TestARivalGetsNothingWhileTheOwnerCannotServe(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		fail := w.contest()
		w.Delete("Function", "owner", "f")
		w.expect("GET /x", "404")
		w.host.On("handler owner", func(context.Context) error { return errors.New("no proxy") })
		w.Apply("Function", "owner", "f", "spec: {}")
		w.expect("GET /x", "503")
		w.host.On("handler owner", nil)

		w.Forbid("owner", true)
		fail()
		w.expect("GET /x", "503")
		fixture.ExpectProblem(t, w.router, "rival", "is shadowed")
		w.host.On("start", fixture.Sleep(90*time.Second))
		w.Forbid("owner", false)
		time.Sleep(time.Minute)
		w.expect("GET /x", "503")
		time.Sleep(2 * time.Minute)
		w.expect("GET /x", "owner/f /")
	})
}

func TestAFailedOwnerLetsGoWhenItLeavesOrItsTriggerHasGone(t *testing.T) {
	for name, change := range map[string]func(*world){
		"it leaves": func(w *world) { fixture.Remove(w.t, w.router, "owner") },
		"its trigger has gone": func(w *world) {
			w.Delete("HTTPTrigger", "owner", "t")
			w.Forbid("owner", false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				fail := w.contest()
				w.Forbid("owner", true)
				fail()
				change(w)
				time.Sleep(time.Minute)
				w.expect("GET /x", "rival/f /")
				fixture.ExpectActive(t, w.router, "rival")
				assert.NoError(t, w.router.Close())
				assert.Equal(t, true, w.router.IsEmpty(), "the table is empty")
			})
		})
	}
}

func TestAnOwnerThatCannotReadItsFunctionsHasItsClaims(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.get("owner", "t", "relativeurl: /x")
		w.get("rival", "t", "relativeurl: /x")
		w.ForbidKind("owner", "Function", true)
		fixture.Add(t, w.router, "rival")
		assert.ErrorContains(t, w.router.AddNamespace(t.Context(), "owner"), "forbidden")
		w.expect("GET /x", "503")
	})
}

func TestNoRequestIsAnsweredWronglyWhileTheRouterStartsOrShutsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healthy := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
		w := newWorld(t, router.Options{Reserved: map[string]http.Handler{"/healthz": healthy}})
		w.get("owner", "t", "relativeurl: /x")
		w.get("rival", "t", "relativeurl: /x")
		w.Forbid("unbound", true)
		lc := lifecycle.New[string](lifecycle.Options{})
		// The owner starts late, and the rival stops late.
		assert.NoError(t, lc.Register("before", lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
			if s.Key() == "owner" {
				time.Sleep(2 * time.Second)
			}
			return nil
		})))
		assert.NoError(t, lc.Register("router", w.router, "before"))
		assert.NoError(t, lc.Register("after", lifecycle.Funcs[string]{Remove: func(_ context.Context, namespace string) error {
			if namespace == "rival" {
				time.Sleep(2 * time.Second)
			}
			return nil
		}}, "router"))
		w.expect("GET /x", "503")

		ctx, stop := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- lc.Run(ctx, resolver.Static("owner", "rival", "unbound")) }()
		time.Sleep(time.Second)
		expect(t, w.router, map[string]string{"GET /x": "503", "GET /y": "503", "GET /healthz": ""})
		time.Sleep(2 * time.Second)
		expect(t, w.router, map[string]string{"GET /x": "owner/f /", "GET /y": "404"})
		stop()
		time.Sleep(time.Second)
		w.expect("GET /x", "503")
		assert.NoError(t, <-stopped)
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
	inWorld(t, func(t *testing.T, w *world) {
		h := &reasonHost{}
		set, err := router.New(w.Fission(), h, router.Options{PatternSteps: 3})
		assert.NoError(t, err)
		w.get("secret-tenant", "secret-name", "relativeurl: '/{secret:x}'")
		w.get("a", "shadowed", "relativeurl: /x")
		w.get("a", "first", "relativeurl: /y")
		w.get("a", "second", "relativeurl: /y")
		w.get("a", "invalid", "relativeurl: z")
		w.get("a", "large", "relativeurl: '/z/{n:[0-9]{4}}'")
		w.trigger("a", "lonely", "method: GET, relativeurl: /lonely")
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

func TestTheHomePageIsATenantsBeforeItIsTheHosts(t *testing.T) {
	for _, key := range []string{"GET /", "/"} {
		synctest.Test(t, func(t *testing.T) {
			healthy := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "healthy") })
			w := newWorld(t, router.Options{Reserved: map[string]http.Handler{key: healthy}})
			w.get("a", "t", "host: a.example, prefix: /")
			w.get("b", "t", "host: b.example, relativeurl: /")
			w.route("b", "post", "method: POST, relativeurl: /")
			fixture.Add(t, w.router, "a", "b")
			expect(t, w.router, map[string]string{"GET http://a.example/": "a/f /", "GET http://b.example/": "b/f /", "GET /": "healthy"})
			fixture.ExpectActive(t, w.router, "b")
		})
	}
}
