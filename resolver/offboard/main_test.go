package offboard_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

// A table is one kind on a server that keeps resource versions, and whose watches resume.
type table struct {
	mu      sync.Mutex
	objects map[string]metav1.Object
	history []watch.Event
	watches []*watch.RaceFreeFakeWatcher
}

func (t *table) commit(event watch.EventType, obj metav1.Object) {
	obj = obj.(runtime.Object).DeepCopyObject().(metav1.Object)
	obj.SetResourceVersion(strconv.Itoa(len(t.history) + 1))
	if t.objects[obj.GetName()] = obj; event == watch.Deleted {
		delete(t.objects, obj.GetName())
	}
	t.history = append(t.history, watch.Event{Type: event, Object: obj.(runtime.Object)})
	for _, w := range t.watches {
		w.Action(event, obj.(runtime.Object))
	}
}

func (t *table) write(event watch.EventType, obj metav1.Object) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.commit(event, obj)
}

func (t *table) all() []metav1.Object {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.objects))
}

func (t *table) List(context.Context, metav1.ListOptions) (*metav1.List, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(len(t.history))}}
	for _, obj := range t.objects {
		list.Items = append(list.Items, runtime.RawExtension{Object: obj.(runtime.Object)})
	}
	return list, nil
}

func (t *table) Watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := watch.NewRaceFreeFake()
	from, err := strconv.Atoi(opts.ResourceVersion)
	for _, event := range t.history[from:] {
		w.Action(event.Type, event.Object)
	}
	t.watches = append(t.watches, w)
	return w, err
}

// A world is a cluster, and a journal of what processes did to it.
type world struct {
	*testing.T
	namespaces, records table
	opts                offboard.Options[string]
	static              []string
	failing             sync.Map // has the names of the steps that fail

	mu            sync.Mutex
	journal       []string
	running       map[string]bool
	reads, writes int
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, running: map[string]bool{}}
		w.namespaces.objects, w.records.objects = map[string]metav1.Object{}, map[string]metav1.Object{}
		test(w)
	})
}

func namespace(name, uid, tenant string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(uid), Labels: map[string]string{"tenant": tenant}}}
}

func (w *world) label(name, uid string) {
	w.namespaces.write(watch.Modified, namespace(name, uid, "yes"))
}
func (w *world) unlabel(name, uid string) {
	w.namespaces.write(watch.Modified, namespace(name, uid, "no"))
}
func (w *world) delete(name, uid string) {
	w.namespaces.write(watch.Deleted, namespace(name, uid, "no"))
}

// noted lets retries happen, and checks what the journal has gained.
func (w *world) noted(want ...string) {
	w.Helper()
	assert.Equal(w.T, want, w.news())
}

func (w *world) news() (news []string) {
	time.Sleep(time.Minute)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	news, w.journal = w.journal, nil
	return news
}

// A process has no effect from its steps-th step on, as if it had been killed.
type process struct {
	*world
	lc    *lifecycle.Lifecycle[string]
	stop  func()
	steps atomic.Int64
}

func (w *world) start() *process { return w.startFor(1 << 30) }

func (w *world) startFor(steps int64) *process {
	p := &process{world: w, lc: lifecycle.New[string](lifecycle.Options{})}
	p.steps.Store(steps)
	opts := w.opts
	opts.Records, opts.Name = p, "app"
	opts.Drain = func(_ context.Context, key string) error { return p.step("drain", key) }
	opts.Departed = func(_ context.Context, d offboard.Departure[string]) error {
		w.mu.Lock()
		if w.running[d.Key] {
			w.Errorf("%s departs while it runs", d.Key)
		}
		w.mu.Unlock()
		return p.step("depart", d.Key, d.Version, d.Reason, d.DrainTimedOut)
	}
	source, err := offboard.New(resolver.New(resolver.Static(w.static...), resolver.Namespaces(&w.namespaces, "tenant=yes")), opts)
	assert.NoError(w.T, errors.Join(err, p.lc.Register("app", p)))
	ctx, cancel := context.WithCancel(w.Context())
	done := make(chan error)
	go func() { done <- p.lc.Run(ctx, resolver.New(source)) }()
	p.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(w.T, <-done)
	})
	w.Cleanup(p.stop)
	synctest.Wait()
	return p
}

// step notes a step that has a subject.
func (p *process) step(name string, subject ...any) error {
	if _, fails := p.failing.Load(name); fails || p.steps.Add(-1) < 0 {
		return errBoom
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(subject) > 0 {
		p.journal = append(p.journal, strings.TrimSuffix(strings.TrimSpace(fmt.Sprintln(append([]any{name}, subject...)...)), " false"))
	} else if name == "write" {
		p.writes++
	} else {
		p.reads++
	}
	return nil
}

func (p *process) Start(_ context.Context, s *lifecycle.Scope[string]) error {
	if !slices.ContainsFunc(p.records.all(), func(obj metav1.Object) bool {
		return obj.(*corev1.ConfigMap).Data["key"] == strconv.Quote(s.Key())
	}) {
		p.Errorf("%s starts without a record", s.Key())
	}
	if err := p.step("start", s.Key(), s.Version()); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running[s.Key()] = true
	s.Defer(func(ctx context.Context) error {
		time.Sleep(time.Second)
		_ = p.step("stop", s.Key(), lifecycle.CauseOf(ctx))
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.running, s.Key())
		return nil
	})
	return nil
}

func (p *process) status(key string) lifecycle.Status[string] {
	status, _ := p.lc.Status(key)
	return status
}

func (p *process) request(step, name, version string, do func(stored metav1.Object)) error {
	if err := p.step(step); err != nil {
		return err
	}
	p.records.mu.Lock()
	defer p.records.mu.Unlock()
	switch stored := p.records.objects[name]; {
	case stored == nil && version != "new":
		return apierrors.NewNotFound(corev1.Resource("configmaps"), name)
	case stored != nil && version != "" && version != stored.GetResourceVersion():
		return apierrors.NewConflict(corev1.Resource("configmaps"), name, errBoom)
	default:
		do(stored)
		return nil
	}
}

func (p *process) Get(_ context.Context, name string, _ metav1.GetOptions) (found *corev1.ConfigMap, err error) {
	err = p.request("read", name, "", func(stored metav1.Object) { found = stored.(*corev1.ConfigMap).DeepCopy() })
	return found, err
}

func (p *process) Create(_ context.Context, obj *corev1.ConfigMap, _ metav1.CreateOptions) (*corev1.ConfigMap, error) {
	return obj, p.request("write", obj.Name, "new", func(metav1.Object) { p.records.commit(watch.Added, obj) })
}

func (p *process) Update(_ context.Context, obj *corev1.ConfigMap, _ metav1.UpdateOptions) (*corev1.ConfigMap, error) {
	return obj, p.request("write", obj.Name, obj.ResourceVersion, func(metav1.Object) { p.records.commit(watch.Modified, obj) })
}

func (p *process) Delete(_ context.Context, name string, opts metav1.DeleteOptions) error {
	return p.request("write", name, *opts.Preconditions.ResourceVersion, func(stored metav1.Object) { p.records.commit(watch.Deleted, stored) })
}

func (p *process) List(ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
	all, err := p.records.List(ctx, opts)
	list := &corev1.ConfigMapList{ListMeta: all.ListMeta}
	for _, item := range all.Items {
		list.Items = append(list.Items, *item.Object.(*corev1.ConfigMap))
	}
	return list, err
}

func (p *process) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return p.records.Watch(ctx, opts)
}
