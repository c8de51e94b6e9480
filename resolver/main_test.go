package resolver_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const selector = "team=blue"

var (
	blue       = map[string]string{"team": "blue"}
	errBoom    = errors.New("boom")
	strategies = map[string]lifecycle.RemovalStrategy{
		"DispatchRemove": lifecycle.DispatchRemove,
		"TrackOnly":      lifecycle.TrackOnly,
	}
)

// A journal has a line for each thing that a test's subscriber or client does.
type journal struct {
	sourcetest.Journal
	t *testing.T
}

// expect checks the lines that the journal has gained, in any order.
func (j *journal) expect(want ...string) {
	j.t.Helper()
	assert.SameItems(j.t, want, j.Take())
}

// A rig is a Resolver that runs under a Lifecycle, and the journal of that one's subscriber.
type rig struct {
	*resolver.Resolver[string]
	*journal
	lc       *lifecycle.Lifecycle[string]
	shutdown func()
}

// run runs the union of sources until the test ends, and journals each start and stop.
func run(t *testing.T, removal lifecycle.RemovalStrategy, sources ...lifecycle.Source[string]) *rig {
	t.Helper()
	r := &rig{
		Resolver: resolver.New(sources...),
		journal:  &journal{t: t},
		lc:       lifecycle.New[string](lifecycle.Options{Removal: removal}),
	}
	register(t, r.lc, func(s *lifecycle.Scope[string]) {
		r.Addf("start %s%s", s.Key(), s.Version())
		s.Defer(func(ctx context.Context) error {
			r.Addf("stop %s%s: %v", s.Key(), s.Version(), lifecycle.CauseOf(ctx))
			return nil
		})
	})
	r.shutdown = sourcetest.Run(t, r.lc, r.Resolver)
	return r
}

// expectLive checks the Resolver's keys, once every goroutine is blocked.
func (r *rig) expectLive(want ...string) {
	r.t.Helper()
	synctest.Wait()
	assert.SameItems(r.t, want, r.Snapshot())
	for _, key := range want {
		assert.Equal(r.t, true, r.Has(key))
	}
}

// expectDesire checks key's Desire, and how many keys in all are held elsewhere.
func (r *rig) expectDesire(key string, want lifecycle.Desire, elsewhere int) {
	r.t.Helper()
	assert.Equal(r.t, want, r.lc.Desire(key))
	assert.Equal(r.t, elsewhere, r.lc.Health().Elsewhere)
}

// runWithReasons runs source until the test ends, and journals each start and all that each cleanup
// is told.
func runWithReasons[K comparable](t *testing.T, source lifecycle.Source[K]) (*journal, *lifecycle.Lifecycle[K]) {
	t.Helper()
	j := &journal{t: t}
	lc := lifecycle.New[K](lifecycle.Options{})
	register(t, lc, func(s *lifecycle.Scope[K]) {
		j.Addf("start %v %s", s.Key(), s.Version())
		s.Defer(func(ctx context.Context) error {
			j.Addf("stop %v %s: %v, %v, gone %t",
				s.Key(), s.Version(), lifecycle.CauseOf(ctx), lifecycle.DepartureOf(ctx), lifecycle.Gone(ctx))
			return nil
		})
	})
	sourcetest.Run(t, lc, source)
	return j, lc
}

// register gives lc a subscriber whose Start calls start, and succeeds.
func register[K comparable](t *testing.T, lc *lifecycle.Lifecycle[K], start func(*lifecycle.Scope[K])) {
	t.Helper()
	assert.NoError(t, lc.Register("s", lifecycle.StartFunc[K](func(_ context.Context, s *lifecycle.Scope[K]) error {
		start(s)
		return nil
	})))
}

// runToError runs a source that is expected to fail, and returns the error.
func runToError[K comparable](t *testing.T, source lifecycle.Source[K]) error {
	return lifecycle.New[K](lifecycle.Options{}).Run(t.Context(), source)
}

// A plainSource ignores its context and its Sink.
type plainSource func() error

func (s plainSource) Run(context.Context, lifecycle.Sink[string]) error { return s() }

// A cluster is a server, and the connection of the source under test.
type cluster struct {
	*memserver.Server
	*memserver.Conn
}

func newCluster() cluster {
	server := memserver.New("uid")
	return cluster{Server: server, Conn: server.Connect()}
}

func (c cluster) source() lifecycle.Source[string] {
	return resolver.Namespaces(c.Namespaces(), selector)
}

// forbid refuses the source's requests, after which it must list again.
func (c cluster) forbid() { c.Fail(apierrors.NewForbidden(corev1.Resource("namespaces"), "", errBoom)) }

func namespace(name string, uid types.UID, labels map[string]string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, UID: uid, Labels: labels}}
}

func (c cluster) put(name string, uid types.UID, labels map[string]string) {
	c.Put(namespace(name, uid, labels))
}

func (c cluster) terminate(name string, uid types.UID, labels map[string]string) {
	ns := namespace(name, uid, labels)
	ns.DeletionTimestamp = &metav1.Time{Time: time.Now()}
	ns.Status.Phase = corev1.NamespaceTerminating
	c.Put(ns)
}

func (c cluster) delete(name string) { c.Remove(namespace(name, "", nil)) }
