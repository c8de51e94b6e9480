package router_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestAYoungerTriggerGetsOnlyTheRequestsThatAreLeft(t *testing.T) {
	for _, test := range []struct{ owner, rival, kept, left string }{
		{"host: shop.example, prefix: /", "relativeurl: /login", "http://shop.example/login",
			"http://other.example/login"},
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
			withRig(t, func(t *testing.T, r *rig) {
				fixture.Add(t, r.router, "owner", "rival")
				r.get("owner", "t", test.owner)
				r.get("rival", "t", test.rival)
				replicas := []*router.HTTPTriggerSet{r.router, r.replica(router.Options{}, "rival", "owner"),
					r.replica(router.Options{}, "owner", "rival")}
				for _, replica := range replicas {
					assert.Equal(t, "owner", servedBy(replica, test.kept))
					if test.left != "" {
						assert.Equal(t, "rival", servedBy(replica, test.left))
					}
					fixture.ExpectActive(t, replica, "owner")
					fixture.ExpectProblem(t, replica, "rival", "is shadowed")
				}
				r.Delete("HTTPTrigger", "owner", "t")
				assert.Equal(t, "rival", servedBy(r.router, test.kept))
				fixture.ExpectActive(t, r.router, "rival")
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
		withRig(t, func(t *testing.T, r *rig) {
			r.get("a", "t", specs[0])
			r.get("b", "t", specs[1])
			fixture.Add(t, r.router, "a", "b")
			fixture.ExpectActive(t, r.router, "b")
		})
	}
}

func TestTheCatchAllYieldsToEveryoneButAYoungerOne(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.router, "site", "shop", "late")
		r.get("site", "t", "prefix: /")
		r.get("shop", "t", "relativeurl: '/{page}'")
		r.get("late", "t", "prefix: /")
		expect(t, r.router, map[string]string{"GET /cart": "shop/f /", "GET /a/b": "site/f /a/b"})
		fixture.ExpectActive(t, r.router, "site")
		fixture.ExpectActive(t, r.router, "shop")
		fixture.ExpectProblem(t, r.router, "late", "is shadowed")

		r.get("site", "t", "prefix: /, methods: [PUT]")
		r.expect("GET /a/b", "site/f /a/b")
		r.get("site", "t", "relativeurl: /cart") // It has matched that the longest, but never served it.
		r.expect("GET /cart", "shop/f /")
	})
}

func TestAnOwnerMayRefineItsRoutesAndNoRivalDegradesIt(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.router, "owner", "rival")
		r.get("owner", "all", "prefix: /shop/")
		r.get("rival", "t", "relativeurl: /shop/cart")
		r.route("owner", "cart", "method: GET, relativeurl: /shop/cart")
		r.expect("GET /shop/cart", "owner/cart /")
		fixture.ExpectActive(t, r.router, "owner")
		r.Delete("HTTPTrigger", "owner", "all")
		r.expect("GET /shop/cart", "rival/f /")
		fixture.ExpectProblem(t, r.router, "owner", "is shadowed")
	})
}

func TestAnEditClaimsOnlyWhatIsLeftAndKeepsWhatItHad(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.router, "old", "owner", "waiting")
		r.get("old", "t", "prefix: /a/x/")
		r.get("owner", "t", "prefix: /a/y/")
		r.get("waiting", "t", "relativeurl: /a/x/1")
		for range 40 { // More edits than a claim remembers.
			for _, prefix := range []string{"/a/", "/a/x/"} {
				r.get("old", "t", "prefix: "+prefix)
				assert.Equal(t, "owner old", servedBy(r.router, "/a/y/1")+" "+servedBy(r.router, "/a/x/1"))
			}
		}
		r.get("old", "t", "prefix: /a/")
		r.get("waiting", "later", "relativeurl: /a/z")
		assert.Equal(t, "old", servedBy(r.router, "/a/z"))
		fixture.ExpectProblem(t, r.router, "old", "is shadowed")
		fixture.ExpectActive(t, r.router, "owner")

		// What it has let go is no longer its own.
		r.get("old", "t", "prefix: /elsewhere/")
		r.get("old", "t", "prefix: /a/x/")
		assert.Equal(t, "waiting", servedBy(r.router, "/a/x/1"))
	})
}

func TestAnOldTriggerThatBecomesUsableIsANewcomer(t *testing.T) {
	for _, unusable := range []string{"relativeurl: no-slash", "relativeurl: /x, methods: 7"} {
		withRig(t, func(t *testing.T, r *rig) {
			r.get("old", "t", unusable)
			fixture.Add(t, r.router, "old", "owner")
			r.get("owner", "t", "relativeurl: /x")
			r.get("old", "t", "relativeurl: /x")
			assert.Equal(t, "owner", servedBy(r.router, "/x"))
		})
	}
}

func TestATypoInTheOwnersTriggerGivesItsRivalNothing(t *testing.T) {
	for _, typo := range []string{
		"host: 'shop.example:443', prefix: /", "host: shop.example, prefix: /, methods: [PSOT]",
	} {
		withRig(t, func(t *testing.T, r *rig) {
			fixture.Add(t, r.router, "owner", "rival")
			r.get("owner", "t", "host: shop.example, prefix: /")
			r.get("rival", "t", "relativeurl: /login")
			r.get("owner", "t", typo)
			r.get("owner", "t", typo+", keepPrefix: true")
			r.expect("GET http://shop.example/login", "404")
			r.get("owner", "t", "host: shop.example, prefix: /")
			r.expect("GET http://shop.example/login", "owner/f /login")
			r.expect("GET http://Shop.example.:80/login", "owner/f /login")
		})
	}
}

func TestAnEditThatKeepsThePathNeedsNoStepsToKeepItsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, router.Options{PatternSteps: 4})
		fixture.Add(t, r.router, "owner", "rival")
		r.get("owner", "other", "relativeurl: '/old/{id:[0-9]{4}}'")
		r.get("owner", "other", "relativeurl: /new")
		r.get("owner", "t", "relativeurl: '/pay/{id}'")
		r.get("rival", "t", "prefix: /pay/")
		r.get("owner", "t", "relativeurl: '/pay/{order}', methods: [POST]")
		assert.Equal(t, "owner", servedBy(r.router, "/pay/1"))
	})
}

func TestReplicasAgreeOnATieWhicheverTriggerIsWrittenTo(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.router, "a", "b")
		r.route("b", "f", getX)
		r.route("a", "f", getX)
		winner := servedBy(r.router, "/x")
		for _, namespace := range []string{"b", "a"} {
			r.trigger(namespace, "f", getX)
			assert.Equal(t, winner, servedBy(r.router, "/x"))
			assert.Equal(t, winner, servedBy(r.replica(router.Options{}, "a", "b"), "/x"))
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
func (r *rig) contest() (fail func()) {
	h := failingHost{r.host, make(chan error)}
	var err error
	r.router, err = router.New(r.Fission(), h, router.Options{})
	assert.NoError(r.t, err)
	r.get("owner", "t", "relativeurl: /x")
	r.get("rival", "t", "relativeurl: /x")
	fixture.Add(r.t, r.router, "owner", "rival")
	return func() {
		h.failures <- errors.New("failed")
		time.Sleep(time.Minute)
	}
}

func TestARivalGetsNothingWhileTheOwnerCannotServe(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		fail := r.contest()
		r.Delete("Function", "owner", "f")
		r.expect("GET /x", "404")
		r.host.On("handler owner", func(context.Context) error { return errors.New("no proxy") })
		r.Apply("Function", "owner", "f", "spec: {}")
		r.expect("GET /x", "503")
		r.host.On("handler owner", nil)

		r.Forbid("owner", true)
		fail()
		r.expect("GET /x", "503")
		fixture.ExpectProblem(t, r.router, "rival", "is shadowed")
		r.host.On("start", fixture.Sleep(90*time.Second))
		r.Forbid("owner", false)
		time.Sleep(time.Minute)
		r.expect("GET /x", "503")
		time.Sleep(2 * time.Minute)
		r.expect("GET /x", "owner/f /")
	})
}

func TestAFailedOwnerLetsGoWhenItLeavesOrItsTriggerHasGone(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"it leaves": func(r *rig) { fixture.Remove(r.t, r.router, "owner") },
		"its trigger has gone": func(r *rig) {
			r.Delete("HTTPTrigger", "owner", "t")
			r.Forbid("owner", false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				fail := r.contest()
				r.Forbid("owner", true)
				fail()
				change(r)
				time.Sleep(time.Minute)
				r.expect("GET /x", "rival/f /")
				fixture.ExpectActive(t, r.router, "rival")
				assert.NoError(t, r.router.Close())
				assert.Equal(t, true, r.router.IsEmpty(), "the table is empty")
			})
		})
	}
}

func TestAnOwnerThatCannotReadItsFunctionsHasItsClaims(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.get("owner", "t", "relativeurl: /x")
		r.get("rival", "t", "relativeurl: /x")
		r.ForbidKind("owner", "Function", true)
		fixture.Add(t, r.router, "rival")
		assert.ErrorContains(t, r.router.AddNamespace(t.Context(), "owner"), "forbidden")
		r.expect("GET /x", "503")
	})
}

func TestNoRequestIsAnsweredWronglyWhileTheRouterStartsOrShutsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healthy := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
		r := newRig(t, router.Options{Reserved: map[string]http.Handler{"/healthz": healthy}})
		r.get("owner", "t", "relativeurl: /x")
		r.get("rival", "t", "relativeurl: /x")
		r.Forbid("unbound", true)
		lc := lifecycle.New[string](lifecycle.Options{})
		// The owner starts late, and the rival stops late.
		assert.NoError(t, lc.Register("before",
			lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
				if s.Key() == "owner" {
					time.Sleep(2 * time.Second)
				}
				return nil
			})))
		assert.NoError(t, lc.Register("router", r.router, "before"))
		assert.NoError(t,
			lc.Register("after", lifecycle.Funcs[string]{Remove: func(_ context.Context, namespace string) error {
				if namespace == "rival" {
					time.Sleep(2 * time.Second)
				}
				return nil
			}}, "router"))
		r.expect("GET /x", "503")

		ctx, stop := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- lc.Run(ctx, resolver.Static("owner", "rival", "unbound")) }()
		time.Sleep(time.Second)
		expect(t, r.router, map[string]string{"GET /x": "503", "GET /y": "503", "GET /healthz": ""})
		time.Sleep(2 * time.Second)
		expect(t, r.router, map[string]string{"GET /x": "owner/f /", "GET /y": "404"})
		stop()
		time.Sleep(time.Second)
		r.expect("GET /x", "503")
		assert.NoError(t, <-stopped)
	})
}

func TestTheOlderTriggerKeepsItsRouteInAnyOrderOfArrival(t *testing.T) {
	for _, gap := range []time.Duration{0, time.Hour} {
		for _, order := range [][]string{{"old", "new"}, {"new", "old"}} {
			withRig(t, func(t *testing.T, r *rig) {
				r.route("old", "f", "method: GET, relativeurl: '/x/{a}'")
				time.Sleep(gap)
				r.route("new", "f", "methods: [GET, POST], relativeurl: '/x/{b}'")
				if gap > 0 {
					r.trigger("old", "f", "methods: [GET, PUT], relativeurl: '/x/{a}'") // an edit keeps its age
				}
				fixture.Add(t, r.router, order...)
				expect(t, r.router, map[string]string{"GET /x/1": "old/f /", "POST /x/1": "new/f /"})
				fixture.ExpectActive(t, r.router, "old")
				fixture.ExpectProblem(t, r.router, "new", "is shadowed")

				fixture.Remove(t, r.router, "old")
				r.expect("GET /x/1", "new/f /")
				fixture.ExpectActive(t, r.router, "new")
			})
		}
	}
}

func TestAnEditKeepsTheRouteAgainstATriggerOfTheSameSecond(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.router, "old", "new")
		r.route("old", "f", getX)
		r.route("new", "f", getX)
		r.trigger("old", "f", "methods: [GET, PUT], relativeurl: /x")
		r.expect("GET /x", "old/f /")

		r.Delete("HTTPTrigger", "old", "f")
		r.trigger("old", "f", getX) // a namesake is a newcomer
		r.expect("GET /x", "new/f /")
	})
}
