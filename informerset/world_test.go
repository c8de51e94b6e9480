package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	object      = corev1.ConfigMap
	view        = informerset.View[string, *object]
	event       = informerset.Event[string, *object]
	feed        = informerset.Feed[string, *object]
	feedOptions = informerset.FeedOptions[*object]
	setOptions  = informerset.Options[string]
	scope       = lifecycle.Scope[string]
)

func newObject(id, value string) *object {
	namespace, name, _ := strings.Cut(id, "/")
	return &object{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"value": value}}}
}

func describe(obj metav1.Object) string {
	return obj.GetNamespace() + "/" + obj.GetName() + "=" + obj.GetLabels()["value"]
}

func describeAll[T metav1.Object](objs []T) []string {
	var all []string
	for _, obj := range objs {
		all = append(all, describe(obj))
	}
	slices.Sort(all)
	return all
}

// A world is one test's Set, Lifecycle and servers, inside a synctest bubble.
type world struct {
	*testing.T
	row           feedRow
	feed          func(*server, feedOptions) feed
	maps, secrets *server
	set           *informerset.Set[string]
	lc            *lifecycle.Lifecycle[string]
	shutDown      func()
	clientLog     logr.Logger // gets what client-go logs
}

func newWorld(t *testing.T, row feedRow) *world {
	w := &world{
		T: t, row: row, feed: row.newFeeds(),
		maps: newServer(&corev1.ConfigMap{}), secrets: newServer(&corev1.Secret{}),
		lc: lifecycle.New[string](lifecycle.Options{}), clientLog: logr.Discard(),
	}
	w.useSet(setOptions{})
	return w
}

func (w *world) useSet(opts setOptions) { w.set = informerset.New(opts) }

func (w *world) watch(s *server, opts feedOptions) *view {
	w.Helper()
	resource := "configmaps"
	if s == w.secrets {
		resource = "secrets"
	}
	v, err := informerset.Watch(w.set, resource, w.feed(s, opts))
	w.ok(err)
	return v
}

// run registers the Set, then each consumer after it, and runs the Lifecycle.
func (w *world) run(consumers ...lifecycle.StartFunc[string]) {
	w.Helper()
	w.ok(w.lc.Register("informers", w.set))
	for i, consumer := range consumers {
		w.ok(w.lc.Register(fmt.Sprint("consumer", i), consumer, "informers"))
	}
	w.runWith(nil)
}

func (w *world) runWith(src lifecycle.Source[string]) {
	ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), w.clientLog))
	done := make(chan error, 1)
	go func() { done <- w.lc.Run(ctx, src) }()
	w.shutDown = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			w.Errorf("Run: %v", err)
		}
	})
	w.Cleanup(w.shutDown)
	synctest.Wait()
}

func (w *world) add(keys ...string) {
	w.Helper()
	for _, key := range keys {
		w.ok(w.lc.Add(w.Context(), key))
	}
}

func (w *world) remove(key string) {
	w.Helper()
	w.ok(w.lc.Remove(w.Context(), key))
}

// briefly returns a context for a call that is expected not to finish.
func (w *world) briefly() context.Context {
	ctx, cancel := context.WithTimeout(w.Context(), time.Second)
	w.Cleanup(cancel)
	return ctx
}

// blocker returns a channel for a handler to block on, and its release.
func (w *world) blocker() (<-chan struct{}, func()) {
	blocked := make(chan struct{})
	release := sync.OnceFunc(func() { close(blocked) })
	w.Cleanup(release)
	return blocked, release
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatalf("unexpected error: %v", err)
	}
}

func (w *world) is(err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Fatalf("got error %v, want %v", err, want)
	}
}

func (w *world) says(err error, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			w.Fatalf("got error %v, want one that says %q", err, part)
		}
	}
}

func (w *world) equal(what string, got, want any) {
	w.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		w.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// eventually lets the bubble's time pass until done, for up to three minutes.
func (w *world) eventually(what string, done func() bool) {
	w.Helper()
	deadline := time.Now().Add(3 * time.Minute)
	for synctest.Wait(); !done(); synctest.Wait() {
		if time.Now().After(deadline) {
			w.Fatalf("never happened: %s", what)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// reaches waits until key is in phase, and returns its error.
func (w *world) reaches(key string, phase lifecycle.Phase) error {
	w.Helper()
	var status lifecycle.Status[string]
	w.eventually(fmt.Sprintf("%s is %v", key, phase), func() bool {
		status, _ = w.set.Status(key)
		return status.Phase == phase
	})
	return status.Err
}

func (w *world) isNow(key string, phase lifecycle.Phase) {
	w.Helper()
	synctest.Wait()
	if status, _ := w.set.Status(key); status.Phase != phase {
		w.Fatalf("%s is %v (%v), want %v", key, status.Phase, status.Err, phase)
	}
}

func (w *world) holds(v *view, key string, want ...string) {
	w.Helper()
	synctest.Wait()
	objs, err := v.List(key)
	w.ok(err)
	w.equal("objects of "+key, describeAll(objs), want)
}

// unknown checks that every read of key gives want, and never a NotFound.
func (w *world) unknown(v *view, key string, want error) {
	w.Helper()
	_, getErr := v.Get(key, "x")
	_, listErr := v.List(key)
	_, indexErr := v.ByIndex(key, "value", "1")
	_, indexerErr := v.Indexer(key)
	for _, err := range []error{getErr, listErr, indexErr, indexerErr} {
		w.is(err, want)
		if apierrors.IsNotFound(err) {
			w.Fatalf("%v passes for a NotFound", err)
		}
	}
}

// A recorder is a Handler that keeps its events as text.
type recorder struct {
	mu    sync.Mutex
	lines []string
}

func record(v *view) *recorder {
	r := &recorder{}
	v.Handle(r.hear)
	return r
}

func (r *recorder) hear(_ context.Context, e event) {
	line := fmt.Sprintf("%v %s", e.Type, describe(e.Object))
	if e.Key != e.Object.Namespace {
		line += " in key " + e.Key
	}
	if e.Initial {
		line += " initial"
	}
	if e.Old != nil {
		line += " was " + e.Old.Labels["value"]
	}
	if e.Cause != 0 {
		line += " " + e.Cause.String()
	}
	r.note(line)
}

func (r *recorder) note(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, line)
}

func (r *recorder) take() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	lines := r.lines
	r.lines = nil
	return lines
}

// heard checks what r has heard since the last check.
func (w *world) heard(r *recorder, want ...string) {
	w.Helper()
	synctest.Wait()
	w.equal("events", r.take(), want)
}

func (w *world) heardInAnyOrder(r *recorder, want ...string) {
	w.Helper()
	synctest.Wait()
	w.equal("events", slices.Sorted(slices.Values(r.take())), slices.Sorted(slices.Values(want)))
}

// handleScope is a consumer that adds h for its own scope.
func handleScope(v *view, h informerset.Handler[string, *object]) lifecycle.StartFunc[string] {
	return func(ctx context.Context, s *scope) error {
		registration, err := v.HandleScope(s, h)
		if err != nil {
			return err
		}
		return registration.Wait(ctx)
	}
}

// manualSource hands its Sink to the test.
type manualSource struct{ lifecycle.Sink[string] }

func (s *manualSource) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	s.Sink = sink
	<-ctx.Done() // returning would count as having synced
	return nil
}
