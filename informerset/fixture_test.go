package informerset_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A fixture is one test's Set, Lifecycle and servers, inside a synctest bubble.
type fixture struct {
	*testing.T
	// Both servers hold ConfigMaps. The second stands for another kind.
	configMaps, secrets *server

	// A test may replace these before it declares a View or runs the Lifecycle.
	newFeed   feedMaker
	set       *informerset.Set[string]
	lc        *lifecycle.Lifecycle[string]
	clientLog logr.Logger // gets what client-go logs

	traits trait // of the feed
	// shutDown ends the Lifecycle's Run, and waits for it. The end of the test calls it too.
	shutDown func()
}

// withFeed runs test in a bubble, which fails if a goroutine is left. So does a watch that is left open.
func withFeed(t *testing.T, c feedCase, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{
			T:          t,
			configMaps: newServer(&corev1.ConfigMap{}),
			secrets:    newServer(&corev1.Secret{}),
			newFeed:    c.newMaker(),
			set:        informerset.New(setOptions{}),
			lc:         lifecycle.New[string](lifecycle.Options{}),
			clientLog:  logr.Discard(),
			traits:     c.traits,
		}
		t.Cleanup(func() {
			synctest.Wait()
			assert.Equal(t, 0, f.configMaps.Watching("")+f.secrets.Watching(""), "watches left open")
		})
		test(f)
	})
}

// useSet replaces the Set.
func (f *fixture) useSet(opts setOptions) { f.set = informerset.New(opts) }

// useSetAlone is for a test that calls the Set's own Add and Remove. It closes the Set when the test ends.
func (f *fixture) useSetAlone() {
	f.Cleanup(func() { assert.NoError(f, f.set.Close()) })
}

// watch declares a View of one of the servers, on the fixture's feed.
func (f *fixture) watch(s *server, opts feedOptions) *objectView {
	f.Helper()
	resource := "configmaps"
	if s == f.secrets {
		resource = "secrets"
	}
	view, err := informerset.Watch(f.set, resource, f.newFeed(s, opts))
	assert.NoError(f, err)
	return view
}

// watchFeed declares a View of ConfigMaps on a feed of the test's own.
func (f *fixture) watchFeed(own feed) *objectView {
	f.Helper()
	view, err := informerset.Watch(f.set, "configmaps", own)
	assert.NoError(f, err)
	return view
}

// run registers the Set and the consumers, which depend on it, and runs the Lifecycle without a source.
func (f *fixture) run(consumers ...lifecycle.StartFunc[string]) {
	f.Helper()
	assert.NoError(f, f.lc.Register("informers", f.set))
	for i, consumer := range consumers {
		assert.NoError(f, f.lc.Register(fmt.Sprint("consumer", i), consumer, "informers"))
	}
	f.runLifecycle(nil)
}

// runWithSource registers the Set, and runs the Lifecycle on a source whose calls do not wait for a key.
func (f *fixture) runWithSource() *manualSource {
	f.Helper()
	assert.NoError(f, f.lc.Register("informers", f.set))
	source := &manualSource{}
	f.runLifecycle(source)
	return source
}

// runWithKeys registers the Set, which depends on the earlier subscribers, and runs the Lifecycle on fixed
// keys. It waits until those have settled.
func (f *fixture) runWithKeys(keys []string, earlier ...lifecycle.StartFunc[string]) {
	f.Helper()
	var names []string
	for i, subscriber := range earlier {
		names = append(names, fmt.Sprint("earlier", i))
		assert.NoError(f, f.lc.Register(names[i], subscriber))
	}
	assert.NoError(f, f.lc.Register("informers", f.set, names...))
	f.runLifecycle(resolver.Static(keys...))
	assert.NoError(f, f.lc.WaitSettled(f.Context()))
}

// runLifecycle runs the Lifecycle with whatever has been registered, until shutDown is called.
func (f *fixture) runLifecycle(source lifecycle.Source[string]) {
	ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), f.clientLog))
	done := make(chan error, 1)
	go func() { done <- f.lc.Run(ctx, source) }()
	f.shutDown = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			f.Errorf("Run: %v", err)
		}
	})
	f.Cleanup(f.shutDown)
	synctest.Wait()
}

// add desires each key, and waits until it has started.
func (f *fixture) add(keys ...string) {
	f.Helper()
	for _, key := range keys {
		assert.NoError(f, f.lc.Add(f.Context(), key))
	}
}

// remove waits until key has stopped.
func (f *fixture) remove(key string) {
	f.Helper()
	assert.NoError(f, f.lc.Remove(f.Context(), key))
}

// shortContext returns a context that ends after a second, for a call that may not finish.
func (f *fixture) shortContext() context.Context {
	ctx, cancel := context.WithTimeout(f.Context(), time.Second)
	f.Cleanup(cancel)
	return ctx
}

// blocker returns a channel that blocks its readers until release is called, or the test ends. Call it after
// the Lifecycle has begun to run, so that the end of the test releases them before it waits for the shutdown.
func (f *fixture) blocker() (_ <-chan struct{}, release func()) {
	blocked := make(chan struct{})
	release = sync.OnceFunc(func() { close(blocked) })
	f.Cleanup(release)
	return blocked, release
}

// holdsWithin lets the bubble's time pass until condition is true, for up to limit. It reports whether it is.
func holdsWithin(limit time.Duration, condition func() bool) bool {
	deadline := time.Now().Add(limit)
	for {
		synctest.Wait()
		if condition() {
			return true
		}
		if !time.Now().Before(deadline) {
			return false
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// patience is longer than any series of retries that a test waits for.
const patience = 3 * time.Minute

// eventually waits until condition is true. what describes it.
func (f *fixture) eventually(what string, condition func() bool) {
	f.Helper()
	if !holdsWithin(patience, condition) {
		f.Fatalf("never happened: %s", what)
	}
}

// awaitPhase waits until key is in phase, and returns the error in its status.
func (f *fixture) awaitPhase(key string, phase lifecycle.Phase) error {
	f.Helper()
	return f.awaitPhaseWithin(patience, key, phase)
}

func (f *fixture) awaitPhaseWithin(limit time.Duration, key string, phase lifecycle.Phase) error {
	f.Helper()
	var status lifecycle.Status[string]
	isInPhase := func() bool {
		status, _ = f.set.Status(key)
		return status.Phase == phase
	}
	if !holdsWithin(limit, isInPhase) {
		f.Fatalf("%s is %v (%v) after %v, want %v", key, status.Phase, status.Err, limit, phase)
	}
	return status.Err
}

// expectPhaseWithin checks that key reaches phase within limit, with an error that has each of the parts.
func (f *fixture) expectPhaseWithin(limit time.Duration, key string, phase lifecycle.Phase, parts ...string) {
	f.Helper()
	assert.ErrorContains(f, f.awaitPhaseWithin(limit, key, phase), parts...)
}

// expectPhase is expectPhaseWithin, and lets no time pass.
func (f *fixture) expectPhase(key string, phase lifecycle.Phase, parts ...string) {
	f.Helper()
	f.expectPhaseWithin(0, key, phase, parts...)
}

// countStatusChanges counts the changes of status from now on.
func (f *fixture) countStatusChanges() *atomic.Int32 {
	synctest.Wait()
	var events atomic.Int32
	stop := f.lc.Observe(func(e lifecycle.Event[string]) {
		events.Add(1)
		f.Logf("%s is %v (%v), after %v (%v)", e.Key, e.New.Phase, e.New.Err, e.Old.Phase, e.Old.Err)
	})
	f.Cleanup(stop)
	return &events
}

// expectObjects checks the descriptions of a key's objects, in sorted order.
func (f *fixture) expectObjects(view *objectView, key string, want ...string) {
	f.Helper()
	synctest.Wait()
	objs, err := view.List(key)
	assert.NoError(f, err)
	assert.Equal(f, want, describeAll(objs), "objects of", key)
}

// expectAllObjects checks the descriptions of what ListAll returns, in sorted order.
func (f *fixture) expectAllObjects(view *objectView, want ...string) {
	f.Helper()
	objs, err := view.ListAll()
	assert.NoError(f, err)
	assert.Equal(f, want, describeAll(objs), "objects of all keys")
}

// expectValue checks one object's value.
func (f *fixture) expectValue(view *objectView, key, name, want string) {
	f.Helper()
	synctest.Wait()
	obj, err := view.Get(key, name)
	assert.NoError(f, err)
	assert.Equal(f, want, obj.Labels["value"], "the value of", key+"/"+name)
}

// expectReadsFail checks that every read of key fails with want, and never with a NotFound.
func (f *fixture) expectReadsFail(view *objectView, key string, want error) {
	f.Helper()
	_, getErr := view.Get(key, "x")
	_, listErr := view.List(key)
	_, indexErr := view.ByIndex(key, "value", "1")
	_, indexerErr := view.Indexer(key)
	for _, err := range []error{getErr, listErr, indexErr, indexerErr} {
		assert.ErrorIs(f, err, want)
		if apierrors.IsNotFound(err) {
			f.Errorf("%v passes for a NotFound", err)
		}
	}
}

// expectEvents checks what rec has recorded since the last check.
func (f *fixture) expectEvents(rec *recorder, want ...string) {
	f.Helper()
	synctest.Wait()
	assert.Equal(f, want, rec.take(), "events")
}

func (f *fixture) expectEventsInAnyOrder(rec *recorder, want ...string) {
	f.Helper()
	synctest.Wait()
	assert.SameItems(f, want, rec.take())
}

// handleScope returns a subscriber that adds h for its own scope, and waits for the replay.
func handleScope(view *objectView, h handler) lifecycle.StartFunc[string] {
	return func(ctx context.Context, s *scope) error {
		registration, err := view.HandleScope(s, h)
		if err != nil {
			return err
		}
		return registration.Wait(ctx)
	}
}

// A manualSource hands its Sink to the test.
type manualSource struct{ lifecycle.Sink[string] }

// Run blocks until ctx ends, because a source that returns counts as having synced.
func (s *manualSource) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	s.Sink = sink
	<-ctx.Done()
	return nil
}

// addAll desires the keys, without a version.
func (s *manualSource) addAll(keys []string) {
	for _, key := range keys {
		s.Add(key, "")
	}
}
