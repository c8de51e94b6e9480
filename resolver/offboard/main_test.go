package offboard_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

func TestMain(m *testing.M) {
	// Go 1.26's race detector crashes if two processors fire a bubble's timers at once.
	runtime.GOMAXPROCS(1)
	goleak.VerifyTestMain(m)
}

var errBoom = errors.New("boom")

// A world is a cluster, and a journal of what processes did to it.
type world struct {
	*testing.T
	*memserver.Server
	// These configure the next process.
	opts      offboard.Options[string]
	lifecycle lifecycle.Options
	selector  string
	noRecords bool

	// faults has a function for a step's name, such as "drain" or "write". If it returns
	// an error, the step fails.
	faults sync.Map

	mu      sync.Mutex
	journal []string
	running map[string]bool
	log     strings.Builder
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &world{T: t, Server: memserver.New("uid"), selector: "tenant=yes", running: map[string]bool{}})
	})
}

func namespace(name, uid, tenant string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(uid), Labels: map[string]string{"tenant": tenant}}}
}

func (w *world) label(name, uid string)   { w.Put(namespace(name, uid, "yes")) }
func (w *world) unlabel(name, uid string) { w.Put(namespace(name, uid, "no")) }
func (w *world) delete(name string)       { w.Remove(namespace(name, "", "")) }

// labelMany makes the tenants t0, t1 and so on.
func (w *world) labelMany(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("t", i))
		w.label(names[i], "")
	}
	return names
}

func (w *world) records() []*corev1.ConfigMap { return memserver.All[*corev1.ConfigMap](w.Server) }

func (w *world) fault(step string, f func(ctx context.Context, key string) error) {
	w.faults.Store(step, f)
}

func (w *world) fail(step string, err error) {
	w.fault(step, func(context.Context, string) error { return err })
}

func (w *world) heal() { w.faults.Clear() }

// confirm does what the kubectl command in err would.
func (w *world) confirm(err error) {
	w.Helper()
	command := regexp.MustCompile(`kubectl annotate configmaps -n (\S+) (?:-l (\S+)=(\S+)|(\S+)) (\S+)=(\S+) --overwrite$`).FindStringSubmatch(fmt.Sprint(err))
	if command == nil {
		w.Fatalf("%v gives no command", err)
	}
	for _, record := range w.records() {
		if record.Namespace == command[1] && (record.Name == command[4] || command[2] != "" && record.Labels[command[2]] == command[3]) {
			metav1.SetMetaDataAnnotation(&record.ObjectMeta, command[5], command[6])
			w.Put(record)
		}
	}
}

// noted lets a minute pass, and checks what the journal has gained.
func (w *world) noted(want ...string) {
	w.Helper()
	assert.Equal(w.T, want, w.news())
}

func (w *world) news() []string { return w.newsAfter(time.Minute) }

func (w *world) newsAfter(d time.Duration) (news []string) {
	time.Sleep(d)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	news, w.journal = w.journal, nil
	return news
}

// tally counts the journal's lines without their keys and versions.
func tally(news []string) map[string]int {
	counts := map[string]int{}
	for _, line := range news {
		words := slices.DeleteFunc(strings.Fields(line), func(word string) bool { return strings.ContainsAny(word, "0123456789") })
		counts[strings.Join(words, " ")]++
	}
	return counts
}

func (w *world) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}

func (w *world) logged() string {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

// A process runs keys of type K. It has no effect from its steps-th step on, as if it had
// been killed.
type process[K comparable] struct {
	*world
	lc *lifecycle.Lifecycle[K]
	// namespaces and store are its connections for the source and for the records.
	namespaces, store *memserver.Conn
	stop              func()
	steps             atomic.Int64
}

func newProcess[K comparable](w *world) *process[K] {
	opts := w.lifecycle
	opts.Logger = slog.New(slog.NewTextHandler(w, nil))
	p := &process[K]{world: w, lc: lifecycle.New[K](opts), namespaces: w.Connect(), store: w.Connect()}
	p.steps.Store(1 << 30)
	p.store.Intercept(func(ctx context.Context, r memserver.Request) error {
		if r.IsWrite() {
			return p.step(ctx, "write", r.Name)
		}
		return nil
	})
	assert.NoError(w.T, p.lc.Register("app", p))
	return p
}

// start runs a process on the labelled namespaces, and on others beside them.
func (w *world) start(others ...lifecycle.Source[string]) *process[string] {
	p := newProcess[string](w)
	return p.run(p.offboard(resolver.New(append(others, p.labelled(w.selector))...)))
}

// startOn runs a process on one source.
func (w *world) startOn(source lifecycle.Source[string]) *process[string] {
	p := newProcess[string](w)
	return p.run(p.offboard(source))
}

func (p *process[K]) labelled(selector string) lifecycle.Source[string] {
	return resolver.Namespaces(p.namespaces.Namespaces(), selector)
}

func (p *process[K]) offboard(source lifecycle.Source[K]) lifecycle.Source[K] {
	opts := offboard.Options[K]{GracePeriod: p.opts.GracePeriod, DrainTimeout: p.opts.DrainTimeout}
	if !p.noRecords {
		opts.Records, opts.Name = p.store.ConfigMaps("system"), "app"
	}
	opts.Drain = func(ctx context.Context, key K) error {
		assert.Equal(p.T, true, lifecycle.IsDraining(ctx), "IsDraining in Drain")
		return p.act(ctx, "drain", key)
	}
	opts.Departed = func(ctx context.Context, d offboard.Departure[K]) error {
		assert.Equal(p.T, d.Reason != offboard.Deselected, lifecycle.Gone(ctx), "Gone in Departed")
		assert.Equal(p.T, string(d.Reason), lifecycle.DepartureOf(ctx).String())
		p.mu.Lock()
		assert.Equal(p.T, false, p.running[fmt.Sprint(d.Key)], "it runs while it departs")
		p.mu.Unlock()
		remarks := []any{d.Version, d.Reason}
		if d.DrainTimedOut {
			remarks = append(remarks, "unfinished")
		}
		if d.DrainSkipped {
			remarks = append(remarks, "skipped")
		}
		return p.act(ctx, "depart", d.Key, remarks...)
	}
	source, err := offboard.New(source, opts)
	assert.NoError(p.T, err)
	return source
}

func (p *process[K]) run(source lifecycle.Source[K]) *process[K] {
	ctx, cancel := context.WithCancel(p.Context())
	done := make(chan error)
	go func() { done <- p.lc.Run(ctx, source) }()
	p.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(p.T, <-done)
	})
	p.Cleanup(p.stop)
	synctest.Wait()
	return p
}

func (p *process[K]) step(ctx context.Context, name, key string) error {
	if fault, ok := p.faults.Load(name); ok {
		if err := fault.(func(context.Context, string) error)(ctx, key); err != nil {
			return err
		}
	}
	if p.steps.Add(-1) < 0 {
		return errBoom
	}
	return nil
}

// act is a step that the journal notes if it succeeds.
func (p *process[K]) act(ctx context.Context, name string, key K, remarks ...any) error {
	if err := p.step(ctx, name, fmt.Sprint(key)); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.journal = append(p.journal, strings.Join(strings.Fields(fmt.Sprintln(append([]any{name, key}, remarks...)...)), " "))
	return nil
}

func (p *process[K]) Start(ctx context.Context, s *lifecycle.Scope[K]) error {
	if err := p.act(ctx, "start", s.Key(), s.Version()); err != nil {
		return err
	}
	name := fmt.Sprint(s.Key())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running[name] = true
	s.Defer(func(ctx context.Context) error {
		time.Sleep(time.Second)
		why := []any{lifecycle.CauseOf(ctx)}
		if lifecycle.Gone(ctx) {
			why = append(why, "gone")
		}
		_ = p.act(ctx, "stop", s.Key(), why...) // only a process that was killed fails here
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.running, name)
		return nil
	})
	return nil
}

func (p *process[K]) status(key K) lifecycle.Status[K] {
	synctest.Wait()
	status, _ := p.lc.Status(key)
	return status
}

// settles reports whether WaitSettled succeeds at once.
func (p *process[K]) settles() bool {
	ctx, cancel := context.WithTimeout(p.Context(), time.Millisecond)
	defer cancel()
	return p.lc.WaitSettled(ctx) == nil
}

// served has a process serve the tenants, and shuts it down.
func (w *world) served(others ...lifecycle.Source[string]) { w.start(others...).serveAndStop() }

// serveAndStop lets p settle after its start and after each thing that is done meanwhile.
func (p *process[K]) serveAndStop(meanwhile ...func()) {
	p.news()
	for _, do := range meanwhile {
		do()
		p.news()
	}
	p.stop()
	p.news()
}

// A puppet is a source that the test plays, through its Sink.
type puppet struct{ lifecycle.Sink[string] }

func (p *puppet) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	p.Sink = sink
	<-ctx.Done()
	return nil
}

// directory is a user's source that lists one key at a version.
func directory(versions map[string]string) lifecycle.Source[string] {
	return lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
		for key, version := range versions {
			sink.Add(key, version)
		}
		return nil
	})
}

func untilDone(ctx context.Context, _ string) error {
	<-ctx.Done()
	return ctx.Err()
}
