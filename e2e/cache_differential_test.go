package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
)

// A comparison runs controller-runtime's cache beside ours, on two labelled namespaces with the same three
// ConfigMaps.
type comparison struct {
	*fixture
	a, b string
	// own has tenure's options, but for the source.
	own controllerruntime.Options
}

// eachWay runs test with each way in which tenure can hold objects.
func eachWay(t *testing.T, test func(*testing.T, controllerruntime.Options)) {
	var subtests sync.WaitGroup
	defer subtests.Wait()
	for name, own := range map[string]controllerruntime.Options{
		"plain":                    {},
		"compact":                  {Compact: true},
		"compact and cluster-wide": {Compact: true, ClusterWide: true},
	} {
		concurrently(t, &subtests, name, func(t *testing.T) { test(t, own) })
	}
}

func newComparison(t *testing.T, own controllerruntime.Options) comparison {
	t.Helper()
	f := &fixture{T: t, cluster: shared, id: shared.Name("diff")}
	w := comparison{fixture: f, a: shared.Name("diff"), b: shared.Name("diff"), own: own}
	for _, namespace := range []string{w.a, w.b} {
		f.createNamespace(namespace)
		f.label(namespace)
		f.put(namespace, "one", map[string]string{"colour": "red", "size": "s"})
		f.put(namespace, "two", map[string]string{"colour": "red", "size": "l"})
		f.put(namespace, "three", map[string]string{"colour": "blue", "size": "l"})
	}
	return w
}

func (w comparison) caches(t *testing.T, opts cache.Options) (theirs, ours cache.Cache) {
	t.Helper()
	w.own.Selector = w.selector()
	w.own.Lifecycle.Logger = slog.New(slog.DiscardHandler)
	tenants, err := controllerruntime.New(w.own)
	must(t, err)
	ours, err = tenants.NewCache(shared.Admin, opts)
	must(t, err)
	opts.DefaultNamespaces = map[string]cache.Config{w.a: {}, w.b: {}}
	opts.NewInformer = newDrainingInformer
	theirs, err = cache.New(shared.Admin, opts)
	must(t, err)
	return theirs, ours
}

// newDrainingInformer is for controller-runtime's cache, whose metadata watches
// leak a goroutine if they are stopped with an event unread.
func newDrainingInformer(
	lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers,
) toolscache.SharedIndexInformer {
	inner := toolscache.ToListerWatcherWithContext(lw)
	return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
		ListWithContextFunc: inner.ListWithContext,
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (apiwatch.Interface, error) {
			w, err := inner.WatchWithContext(ctx, opts)
			if err != nil {
				return nil, err
			}
			return drainingWatch{w}, nil
		},
	}, obj, resync, indexers)
}

type drainingWatch struct{ apiwatch.Interface }

func (w drainingWatch) Stop() {
	w.Interface.Stop()
	for range w.ResultChan() {
		// The events are discarded.
	}
}

func startCache(t *testing.T, c cache.Cache) (stop func()) {
	t.Helper()
	stopCache := runInBackground(t, c.Start)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	if !c.WaitForCacheSync(ctx) {
		t.Fatal("the cache did not sync")
	}
	return func() { must(t, stopCache()) }
}

// formsOf returns an empty object and list of a core kind in each form.
func formsOf(obj client.Object, list client.ObjectList, kind string) (objs []client.Object, lists []client.ObjectList) {
	objs = []client.Object{obj, &unstructured.Unstructured{}, &metav1.PartialObjectMetadata{}}
	lists = []client.ObjectList{list, &unstructured.UnstructuredList{}, &metav1.PartialObjectMetadataList{}}
	for i := 1; i < len(objs); i++ {
		objs[i].GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind))
		lists[i].GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind + "List"))
	}
	return objs, lists
}

// A readResult is all that a caller can tell of one read.
type readResult struct {
	Objects       []client.Object
	Count         int
	Continue, Err string
	ErrType       string
	NotFound      bool
}

func resultOf(err error) readResult {
	if err == nil {
		return readResult{}
	}
	return readResult{
		Err:      strings.ToLower(err.Error()),
		ErrType:  fmt.Sprintf("%T", err),
		NotFound: apierrors.IsNotFound(err),
	}
}

func listResult(t *testing.T, c cache.Cache, empty client.ObjectList, opts ...client.ListOption) readResult {
	t.Helper()
	list := empty.DeepCopyObject().(client.ObjectList)
	answer := resultOf(c.List(t.Context(), list, opts...))
	items, err := meta.ExtractList(list)
	must(t, err)
	answer.Count = len(items)
	answer.Continue = list.GetContinue()
	if (&client.ListOptions{}).ApplyOptions(opts).Limit > 0 {
		// It is left to chance which objects are within the limit.
		return answer
	}
	for _, item := range items {
		answer.Objects = append(answer.Objects, item.(client.Object))
	}
	slices.SortFunc(answer.Objects, func(a, b client.Object) int {
		return strings.Compare(string(a.GetUID()), string(b.GetUID()))
	})
	return answer
}

// reads makes every sort of read, and returns the results by a description of each.
func (w comparison) reads(t *testing.T, c cache.Cache) map[string]readResult {
	t.Helper()
	answers := map[string]readResult{}
	get := func(empty client.Object, namespace, name string) {
		obj := empty.DeepCopyObject().(client.Object)
		answer := resultOf(c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, obj))
		answer.Objects = []client.Object{obj}
		answers[fmt.Sprintf("get %T %s/%s", obj, namespace, name)] = answer
	}
	objs, lists := formsOf(&corev1.ConfigMap{}, &corev1.ConfigMapList{}, "ConfigMap")
	for i, list := range lists {
		for _, name := range []string{"one", "two", "three", "absent", "", w.a + "/one"} {
			get(objs[i], w.a, name)
		}
		for name, opt := range map[string]client.ListOption{
			"all":        &client.ListOptions{},
			"label":      client.MatchingLabels{"colour": "red"},
			"no label":   client.MatchingLabels{"colour": "green"},
			"field":      client.MatchingFields{"size": "l"},
			"no field":   client.MatchingFields{"size": "xl"},
			"two fields": client.MatchingFields{"size": "l", "colour": "red"},
			"both": &client.ListOptions{
				LabelSelector: labels.Set{"colour": "red"}.AsSelector(),
				FieldSelector: fields.OneTermEqualSelector("size", "l"),
			},
			"missing index": client.MatchingFields{"weight": "1"},
			"inexact":       client.MatchingFieldsSelector{Selector: fields.OneTermNotEqualSelector("size", "l")},
			"every field":   client.MatchingFieldsSelector{Selector: fields.Everything()},
			"limit 1":       client.Limit(1),
			"limit 4":       client.Limit(4),
			"continue":      client.Continue("token"),
			"shared":        client.UnsafeDisableDeepCopy,
		} {
			for _, namespace := range []string{"", w.b} {
				read := fmt.Sprintf("list %T %s in %q", list, name, namespace)
				answers[read] = listResult(t, c, list, opt, client.InNamespace(namespace))
			}
		}
	}
	objs, lists = formsOf(&corev1.Namespace{}, &corev1.NamespaceList{}, "Namespace")
	for i, list := range lists {
		get(objs[i], "", w.a)
		get(objs[i], "ignored", w.a)
		get(objs[i], "", "absent")
		for _, namespace := range []string{"", w.a} {
			read := fmt.Sprintf("list cluster %T in %q", list, namespace)
			answers[read] = listResult(t, c, list, client.MatchingLabels{tenantLabel: w.id}, client.InNamespace(namespace))
		}
	}
	return answers
}

func stampWith(stamp string) toolscache.TransformFunc {
	return func(obj any) (any, error) {
		obj.(client.Object).SetAnnotations(map[string]string{"stamp": stamp})
		return obj, nil
	}
}

// sharesMemory reports whether two reads return the same memory.
func sharesMemory(t *testing.T, c cache.Cache, key client.ObjectKey, opts ...client.GetOption) bool {
	t.Helper()
	var first, second corev1.ConfigMap
	must(t, errors.Join(c.Get(t.Context(), key, &first, opts...), c.Get(t.Context(), key, &second, opts...)))
	return reflect.ValueOf(first.Labels).Pointer() == reflect.ValueOf(second.Labels).Pointer()
}

func TestCacheReadsMatchControllerRuntime(t *testing.T) {
	t.Parallel()
	eachWay(t, readsMatch)
}

func readsMatch(t *testing.T, own controllerruntime.Options) {
	w := newComparison(t, own)
	red, large := labels.Set{"colour": "red"}.AsSelector(), labels.Set{"size": "l"}.AsSelector()
	notOne := fields.OneTermNotEqualSelector("metadata.name", "one")
	byConfigMap := func(by cache.ByObject) map[client.Object]cache.ByObject {
		return map[client.Object]cache.ByObject{&corev1.ConfigMap{}: by}
	}
	for name, test := range map[string]struct {
		opts   cache.Options
		count  int
		shares bool
	}{
		"plain":                     {count: 6},
		"fails on missing informer": {opts: cache.Options{ReaderFailOnMissingInformer: true}, count: 6},
		"defaults": {opts: cache.Options{
			DefaultLabelSelector: red, DefaultFieldSelector: notOne,
			DefaultTransform: stampWith("default"), DefaultUnsafeDisableDeepCopy: new(true),
		}, count: 2, shares: true},
		"by object overrides": {opts: cache.Options{
			DefaultLabelSelector: red, DefaultFieldSelector: fields.OneTermEqualSelector("metadata.name", "one"),
			DefaultTransform: stampWith("default"), DefaultUnsafeDisableDeepCopy: new(true),
			ByObject: byConfigMap(cache.ByObject{
				Label:                 large,
				Field:                 notOne,
				Transform:             stampWith("own"),
				UnsafeDisableDeepCopy: new(false),
			}),
		}, count: 4},
		"by object inherits": {opts: cache.Options{
			DefaultFieldSelector: notOne, DefaultTransform: stampWith("default"),
			ByObject: byConfigMap(cache.ByObject{Label: red, UnsafeDisableDeepCopy: new(true)}),
		}, count: 2, shares: true},
	} {
		t.Run(name, func(t *testing.T) {
			theirs, ours := w.caches(t, test.opts)
			var before, after []map[string]readResult
			for _, c := range []cache.Cache{theirs, ours} {
				objs, _ := formsOf(&corev1.ConfigMap{}, &corev1.ConfigMapList{}, "ConfigMap")
				index := func(label string) {
					for _, obj := range objs {
						must(t, c.IndexField(t.Context(), obj, label, func(obj client.Object) []string {
							return []string{obj.GetLabels()[label]}
						}))
					}
				}
				index("size")
				key := client.ObjectKey{Namespace: w.a, Name: "two"}
				before = append(before, map[string]readResult{
					"get":         resultOf(c.Get(t.Context(), key, &corev1.ConfigMap{})),
					"list":        listResult(t, c, &corev1.ConfigMapList{}),
					"no informer": listResult(t, c, &corev1.SecretList{}),
				})
				startCache(t, c)
				index("colour")
				after = append(after, w.reads(t, c))
				must(t, differ("count", test.count, listResult(t, c, &corev1.ConfigMapList{}).Count))
				must(t, differ("shared by default", test.shares, sharesMemory(t, c, key)))
				must(t, differ("shared on request", true, sharesMemory(t, c, key, client.UnsafeDisableDeepCopy)))
			}
			must(t, differ("reads before Start", before[0], before[1]))
			for read, want := range after[0] {
				if err := differ(read, want, after[1][read]); err != nil {
					t.Error(err)
				}
			}
		})
	}
}

// listenToOne journals the events of one ConfigMap, and waits for no sync.
func listenToOne(t *testing.T, informer cache.Informer) (*journal, toolscache.ResourceEventHandlerRegistration) {
	t.Helper()
	j := &journal{}
	note := func(raw any, what string) {
		if obj := raw.(client.Object); obj.GetName() == "one" {
			j.note(obj.GetNamespace(), "%s %s", what, obj.GetLabels()["colour"])
		}
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(obj any, initial bool) { note(obj, fmt.Sprint("add initial=", initial)) },
		UpdateFunc: func(old, obj any) { note(obj, "update from "+old.(client.Object).GetLabels()["colour"]) },
		DeleteFunc: func(obj any) { note(obj, "delete") },
	})
	must(t, err)
	return j, registration
}

func TestCacheInformersMatchControllerRuntime(t *testing.T) {
	t.Parallel()
	eachWay(t, informersMatch)
}

func informersMatch(t *testing.T, own controllerruntime.Options) {
	for i, name := range []string{"controller-runtime", "tenure"} {
		t.Run(name, func(t *testing.T) {
			w := newComparison(t, own)
			theirs, ours := w.caches(t, cache.Options{})
			c, ctx := []cache.Cache{theirs, ours}[i], t.Context()
			informer, err := c.GetInformer(ctx, &corev1.ConfigMap{})
			must(t, err)
			early, earlyHandle := listenToOne(t, informer)
			must(t, differ("synced before Start", false, informer.HasSynced() || earlyHandle.HasSynced()))
			must(t, differ("stopped before Start", false, informer.IsStopped()))
			stop := startCache(t, c)
			must(t, differ("synced", true, informer.HasSynced()))

			informer, err = c.GetInformerForKind(ctx, corev1.SchemeGroupVersion.WithKind("ConfigMap"))
			must(t, err)
			late, lateHandle := listenToOne(t, informer)
			eventually(t, func() error {
				return differ("handlers synced", true, earlyHandle.HasSynced() && lateHandle.HasSynced())
			})
			<-lateHandle.HasSyncedChecker().Done()
			events := []string{"add initial=true red"}
			must(t, early.recorded(w.a, events...))
			must(t, late.recorded(w.a, events...))
			must(t, late.recorded(w.b, events...))

			must(t, informer.RemoveEventHandler(earlyHandle))
			must(t, informer.RemoveEventHandler(earlyHandle))
			w.put(w.a, "one", map[string]string{"colour": "green"})
			w.delete(w.a, "one")
			w.put(w.a, "one", map[string]string{"colour": "pink"})
			events = append(events, "update from red green", "delete green", "add initial=false pink")
			eventually(t, func() error { return late.recorded(w.a, events...) })
			must(t, early.recorded(w.a, events[0]))

			byName := toolscache.Indexers{"field:name": func(raw any) ([]string, error) {
				obj := raw.(client.Object)
				return []string{
					obj.GetNamespace() + "/" + obj.GetName(),
					"__all_namespaces/" + obj.GetName(),
					"bare",
					"elsewhere/x",
				}, nil
			}}
			must(t, informer.AddIndexers(byName))
			must(t, differ("a second index of one name is refused", true, informer.AddIndexers(byName) != nil))
			for value, want := range map[string]int{"two": 2, "": 0, "bare": 0, "x": 0} {
				got := listResult(t, c, &corev1.ConfigMapList{}, client.MatchingFields{"name": value})
				must(t, errors.Join(differ("error", "", got.Err), differ("objects named "+value, want, got.Count)))
			}

			must(t, c.RemoveInformer(ctx, &corev1.ConfigMap{}))
			must(t, c.RemoveInformer(ctx, &corev1.ConfigMap{}))
			eventually(t, func() error { return differ("stopped", true, informer.IsStopped()) })
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{})
			must(t, differ("a stopped informer refuses handlers", true, err != nil))
			must(t, differ("a stopped informer refuses indexes", true,
				informer.AddIndexers(toolscache.Indexers{"other": byName["field:name"]}) != nil))
			must(t, differ("objects of a new informer", 6, listResult(t, c, &corev1.ConfigMapList{}).Count))
			must(t, late.recorded(w.a, events...))
			informer, err = c.GetInformer(ctx, &corev1.ConfigMap{})
			must(t, err)
			must(t, differ("the new informer has stopped", false, informer.IsStopped()))
			stop()
			eventually(t, func() error { return differ("stopped with the cache", true, informer.IsStopped()) })

			var resynced atomic.Bool
			theirs, ours = w.caches(t, cache.Options{SyncPeriod: new(time.Second)})
			c = []cache.Cache{theirs, ours}[i]
			startCache(t, c)
			informer, err = c.GetInformer(ctx, &corev1.ConfigMap{})
			must(t, err)
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(old, obj any) {
				resynced.Store(old.(client.Object).GetResourceVersion() == obj.(client.Object).GetResourceVersion())
			}})
			must(t, err)
			eventually(t, func() error { return differ("resynced", true, resynced.Load()) })
		})
	}
}
