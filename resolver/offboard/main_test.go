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
	"github.com/tenure/tenure/resolver/internal/sourcetest"
	"github.com/tenure/tenure/resolver/offboard"
)

func TestMain(m *testing.M) {
	// Go 1.26's race detector crashes if two processors fire a bubble's timers at once.
	runtime.GOMAXPROCS(1)
	goleak.VerifyTestMain(m)
}

var errBoom = errors.New("boom")

// A cluster is an API server, and a journal of what the processes that run on it have done.
type cluster struct {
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

	journal, log sourcetest.Journal

	mu      sync.Mutex
	running map[string]bool // the keys that have started, and not stopped
}

// inCluster runs test in a synctest bubble, with a new cluster.
func inCluster(t *testing.T, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &cluster{T: t, Server: memserver.New("uid"), selector: "tenant=yes", running: map[string]bool{}})
	})
}

func namespace(name, uid, tenant string) *corev1.Namespace {
	return &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(uid), Labels: map[string]string{"tenant": tenant}},
	}
}

func (c *cluster) label(name, uid string)   { c.Put(namespace(name, uid, "yes")) }
func (c *cluster) unlabel(name, uid string) { c.Put(namespace(name, uid, "no")) }
func (c *cluster) delete(name string)       { c.Remove(namespace(name, "", "")) }

// labelMany makes the tenants t0, t1 and so on.
func (c *cluster) labelMany(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("t", i))
		c.label(names[i], "")
	}
	return names
}

func (c *cluster) records() []*corev1.ConfigMap { return memserver.All[*corev1.ConfigMap](c.Server) }

// fault has every process call f before each step of that name, which fails if f does.
func (c *cluster) fault(step string, f func(ctx context.Context, key string) error) {
	c.faults.Store(step, f)
}

func (c *cluster) fail(step string, err error) {
	c.fault(step, func(context.Context, string) error { return err })
}

func (c *cluster) heal() { c.faults.Clear() }

// confirm does what the kubectl command in err would.
func (c *cluster) confirm(err error) {
	c.Helper()
	const pattern = `kubectl annotate configmaps -n (\S+) (?:-l (\S+)=(\S+)|(\S+)) (\S+)=(\S+) --overwrite$`
	command := regexp.MustCompile(pattern).FindStringSubmatch(fmt.Sprint(err))
	if command == nil {
		c.Fatalf("%v gives no command", err)
	}
	namespace, label, labelValue, name := command[1], command[2], command[3], command[4]
	annotation, annotationValue := command[5], command[6]
	for _, record := range c.records() {
		hasLabel := label != "" && record.Labels[label] == labelValue
		isSelected := hasLabel || record.Name == name
		if record.Namespace == namespace && isSelected {
			metav1.SetMetaDataAnnotation(&record.ObjectMeta, annotation, annotationValue)
			c.Put(record)
		}
	}
}

// expect lets a minute pass, and checks what the journal has gained.
func (c *cluster) expect(want ...string) {
	c.Helper()
	assert.Equal(c.T, want, c.settle())
}

// settle lets a minute pass, and returns the lines that the journal has gained.
func (c *cluster) settle() []string { return c.settleFor(time.Minute) }

// settleFor is settle for any length of time.
func (c *cluster) settleFor(d time.Duration) []string {
	time.Sleep(d)
	return c.journal.Take()
}

// countLines counts the journal's lines without their keys and versions.
func countLines(lines []string) map[string]int {
	counts := map[string]int{}
	for _, line := range lines {
		words := slices.DeleteFunc(strings.Fields(line), func(word string) bool {
			return strings.ContainsAny(word, "0123456789")
		})
		counts[strings.Join(words, " ")]++
	}
	return counts
}

// A process is one run of a program whose keys have the type K. It is its Lifecycle's subscriber.
type process[K comparable] struct {
	*cluster
	lc *lifecycle.Lifecycle[K]
	// namespaces and store are its connections for the source and for the records.
	namespaces, store *memserver.Conn
	stop              func()
	// steps is how many more steps it may take. After those it has no effect, as if it had been killed.
	steps atomic.Int64
}

func newProcess[K comparable](c *cluster) *process[K] {
	opts := c.lifecycle
	opts.Logger = slog.New(slog.NewTextHandler(&c.log, nil))
	p := &process[K]{cluster: c, lc: lifecycle.New[K](opts), namespaces: c.Connect(), store: c.Connect()}
	p.steps.Store(1 << 30)
	p.store.Intercept(func(ctx context.Context, r memserver.Request) error {
		if r.IsWrite() {
			return p.step(ctx, "write", r.Name)
		}
		return nil
	})
	assert.NoError(c.T, p.lc.Register("app", p))
	return p
}

// start runs a process on the labelled namespaces, and on others beside them.
func (c *cluster) start(others ...lifecycle.Source[string]) *process[string] {
	p := newProcess[string](c)
	return p.run(p.offboard(resolver.New(append(others, p.labelled(c.selector))...)))
}

// startOn runs a process on one source.
func (c *cluster) startOn(source lifecycle.Source[string]) *process[string] {
	p := newProcess[string](c)
	return p.run(p.offboard(source))
}

func (p *process[K]) labelled(selector string) lifecycle.Source[string] {
	return resolver.Namespaces(p.namespaces.Namespaces(), selector)
}

// offboard wraps source, with a Drain and a Departed that check their contexts and write to the
// journal.
func (p *process[K]) offboard(source lifecycle.Source[K]) lifecycle.Source[K] {
	opts := offboard.Options[K]{GracePeriod: p.opts.GracePeriod, DrainTimeout: p.opts.DrainTimeout}
	if !p.noRecords {
		opts.Records = p.store.ConfigMaps("system")
		opts.Name = "app"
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
	p.stop = sourcetest.Run(p.T, p.lc, source)
	return p
}

// step returns an error if the named step has a fault, or the process has been killed.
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
	line := fmt.Sprintln(append([]any{name, key}, remarks...)...)
	p.journal.Addf("%s", strings.Join(strings.Fields(line), " ")) // an empty version leaves no gap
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

// isSettled reports whether WaitSettled succeeds at once.
func (p *process[K]) isSettled() bool {
	ctx, cancel := context.WithTimeout(p.Context(), time.Millisecond)
	defer cancel()
	return p.lc.WaitSettled(ctx) == nil
}

// served has a process serve the tenants, and shuts it down.
func (c *cluster) served(others ...lifecycle.Source[string]) { c.start(others...).serveAndStop() }

// serveAndStop lets p settle after its start and after each thing that is done meanwhile.
func (p *process[K]) serveAndStop(meanwhile ...func()) {
	p.settle()
	for _, do := range meanwhile {
		do()
		p.settle()
	}
	p.stop()
	p.settle()
}

// directory returns a user's source that lists some keys at their versions.
func directory(versions map[string]string) lifecycle.Source[string] {
	return lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
		for key, version := range versions {
			sink.Add(key, version)
		}
		return nil
	})
}

// untilDone is the fault of a step that hangs until it is cancelled.
func untilDone(ctx context.Context, _ string) error {
	<-ctx.Done()
	return ctx.Err()
}

type source = lifecycle.Source[string]

// expectCurrentRecords checks that each labelled namespace, and no other, has a complete record
// that says "serving".
func (c *cluster) expectCurrentRecords() {
	c.Helper()
	var want, got []string
	for _, ns := range memserver.All[*corev1.Namespace](c.Server) {
		if ns.Labels["tenant"] == "yes" {
			want = append(want, fmt.Sprintf("%q %s serving true", ns.Name, ns.UID))
		}
	}
	for _, r := range c.records() {
		hasOwnUID := r.Data["uid"] == string(r.UID)
		got = append(got, fmt.Sprintf("%s %s %s %t", r.Data["key"], r.Data["version"], r.Data["state"], hasOwnUID))
	}
	assert.SameItems(c.T, want, got)
}
