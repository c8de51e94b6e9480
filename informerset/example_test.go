package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// must stands for a program's own handling of errors.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// newPod returns a Pod for the examples' fake clientsets.
func newPod(namespace, name, node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.PodSpec{NodeName: node},
	}
}

// A Set works alone, through Add, Remove and Close.
func Example() {
	ctx := context.Background()
	client := fake.NewClientset(newPod("team-a", "web", "node-1"))

	set := informerset.New(informerset.Options[string]{})
	defer func() { must(set.Close()) }()
	pods, err := informerset.Watch(set, "pods",
		informerset.Reflector(client.CoreV1().Pods, informerset.FeedOptions[*corev1.Pod]{}))
	must(err)

	must(set.Add(ctx, "team-a"))
	pod, err := pods.Get("team-a", "web")
	must(err)
	fmt.Println("found", pod.Name)

	must(set.Remove(ctx, "team-a"))
	_, err = pods.Get("team-a", "web")
	fmt.Println("not watched:", errors.Is(err, informerset.ErrNotWatched))
	// Output:
	// found web
	// not watched: true
}

// A Set that is registered on a Lifecycle watches each key that the source desires. A read tells a missing
// object from a key that is not watched.
func ExampleWatch() {
	client := fake.NewClientset(newPod("team-a", "web", "node-1"), newPod("team-b", "web", "node-1"))
	set := informerset.New(informerset.Options[string]{})
	pods, err := informerset.Watch(set, "pods",
		informerset.Reflector(client.CoreV1().Pods, informerset.FeedOptions[*corev1.Pod]{}))
	must(err)

	lc := lifecycle.New[string](lifecycle.Options{})
	must(lc.Register("informers", set))
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- lc.Run(ctx, resolver.Static("team-a", "team-c")) }()
	must(lc.WaitReady(ctx))

	for _, namespace := range []string{"team-a", "team-b", "team-c"} {
		pod, err := pods.Get(namespace, "web")
		switch {
		case errors.Is(err, informerset.ErrNotWatched):
			fmt.Println(namespace, "is not watched")
		case apierrors.IsNotFound(err):
			fmt.Println(namespace, "has no such pod")
		case err != nil:
			fmt.Println(namespace, "cannot be read yet:", err)
		default:
			fmt.Println(namespace, "has", pod.Name)
		}
	}
	stop()
	must(<-done)
	// Output:
	// team-a has web
	// team-b is not watched
	// team-c has no such pod
}

// A Transform decides what the View holds of each object.
func ExampleReflector() {
	client := fake.NewClientset(newPod("team-a", "web", "node-1"))
	set := informerset.New(informerset.Options[string]{})
	defer func() { must(set.Close()) }()

	opts := informerset.FeedOptions[*corev1.Pod]{
		Transform: func(raw runtime.Object) (*corev1.Pod, error) {
			return &corev1.Pod{ObjectMeta: raw.(*corev1.Pod).ObjectMeta}, nil
		},
	}
	pods, err := informerset.Watch(set, "pods", informerset.Reflector(client.CoreV1().Pods, opts))
	must(err)

	must(set.Add(context.Background(), "team-a"))
	pod, err := pods.Get("team-a", "web")
	must(err)
	fmt.Printf("name %q, node %q\n", pod.Name, pod.Spec.NodeName)
	// Output: name "web", node ""
}

// One watch serves all keys, and the View holds only their objects.
func ExampleClusterWide() {
	ctx := context.Background()
	client := fake.NewClientset(
		newPod("team-a", "web", "node-1"),
		newPod("team-b", "db", "node-1"),
		newPod("kube-system", "dns", "node-1"),
	)
	set := informerset.New(informerset.Options[string]{})
	defer func() { must(set.Close()) }()
	pods, err := informerset.Watch(set, "pods",
		informerset.ClusterWide(client.CoreV1().Pods, informerset.FeedOptions[*corev1.Pod]{}))
	must(err)

	must(set.Add(ctx, "team-a"))
	must(set.Add(ctx, "team-b"))
	all, err := pods.ListAll()
	must(err)
	var names []string
	for _, pod := range all {
		names = append(names, pod.Namespace+"/"+pod.Name)
	}
	slices.Sort(names)
	fmt.Println(names)
	// Output: [team-a/web team-b/db]
}

// An index serves all keys, present and future. ByIndex searches one of them.
func ExampleView_AddIndex() {
	client := fake.NewClientset(newPod("team-a", "web", "node-1"), newPod("team-a", "db", "node-2"))
	set := informerset.New(informerset.Options[string]{})
	defer func() { must(set.Close()) }()
	pods, err := informerset.Watch(set, "pods",
		informerset.Reflector(client.CoreV1().Pods, informerset.FeedOptions[*corev1.Pod]{}))
	must(err)
	must(pods.AddIndex("node", func(pod *corev1.Pod) []string { return []string{pod.Spec.NodeName} }))

	must(set.Add(context.Background(), "team-a"))
	found, err := pods.ByIndex("team-a", "node", "node-2")
	must(err)
	for _, pod := range found {
		fmt.Println(pod.Name)
	}
	// Output: db
}

// Bridge keeps a client-go handler working. This one takes an object whose key has left for deleted.
func ExampleView_Bridge() {
	ctx := context.Background()
	client := fake.NewClientset(newPod("team-a", "web", "node-1"))
	set := informerset.New(informerset.Options[string]{})
	defer func() { must(set.Close()) }()
	pods, err := informerset.Watch(set, "pods",
		informerset.Reflector(client.CoreV1().Pods, informerset.FeedOptions[*corev1.Pod]{}))
	must(err)

	handler := cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { fmt.Println("add", obj.(*corev1.Pod).Name) },
		DeleteFunc: func(obj any) { fmt.Println("delete", obj.(*corev1.Pod).Name) },
	}
	pods.Handle(pods.Bridge(handler, informerset.LeftScopeAsDelete))

	must(set.Add(ctx, "team-a"))
	must(set.Remove(ctx, "team-a"))
	// Output:
	// add web
	// delete web
}

// A subscriber's handler receives the events of one key, until that subscriber's scope stops.
func ExampleView_HandleScope() {
	client := fake.NewClientset(newPod("team-a", "web", "node-1"))
	set := informerset.New(informerset.Options[string]{})
	pods, err := informerset.Watch(set, "pods",
		informerset.Reflector(client.CoreV1().Pods, informerset.FeedOptions[*corev1.Pod]{}))
	must(err)

	printer := lifecycle.StartFunc[string](func(ctx context.Context, scope *lifecycle.Scope[string]) error {
		registration, err := pods.HandleScope(scope, func(_ context.Context, e informerset.Event[string, *corev1.Pod]) {
			fmt.Println(e.Type, e.Key, e.Object.Name)
		})
		if err != nil {
			return err
		}
		return registration.Wait(ctx)
	})
	lc := lifecycle.New[string](lifecycle.Options{})
	must(lc.Register("informers", set))
	must(lc.Register("printer", printer, "informers"))

	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- lc.Run(ctx, nil) }()
	must(lc.Add(ctx, "team-a"))
	must(lc.Remove(ctx, "team-a"))
	stop()
	must(<-done)
	// Output:
	// Added team-a web
	// LeftScope team-a web
}

// The Set starts the factory of each key, and shuts it down.
func ExampleFromFactory() {
	client := fake.NewClientset(newPod("team-a", "web", "node-1"))
	factories := informerset.NewFactories(func(namespace string) (informers.SharedInformerFactory, error) {
		return informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace)), nil
	})
	pick := func(f informers.SharedInformerFactory) cache.SharedIndexInformer {
		return f.Core().V1().Pods().Informer()
	}

	set := informerset.New(informerset.Options[string]{})
	defer func() { must(set.Close()) }()
	pods, err := informerset.Watch(set, "pods",
		informerset.FromFactory(factories, pick, informerset.FeedOptions[*corev1.Pod]{}))
	must(err)

	must(set.Add(context.Background(), "team-a"))
	all, err := pods.ListAll()
	must(err)
	fmt.Println(len(all), "pod")
	// Output: 1 pod
}

// The Set starts the informer of each key, and stops it.
func ExampleFromInformer() {
	client := fake.NewClientset(newPod("team-a", "web", "node-1"))
	newInformer := func(namespace string) cache.SharedIndexInformer {
		return coreinformers.NewPodInformer(client, namespace, 0, cache.Indexers{})
	}

	set := informerset.New(informerset.Options[string]{})
	defer func() { must(set.Close()) }()
	pods, err := informerset.Watch(set, "pods",
		informerset.FromInformer(newInformer, informerset.FeedOptions[*corev1.Pod]{}))
	must(err)

	must(set.Add(context.Background(), "team-a"))
	pod, err := pods.Get("team-a", "web")
	must(err)
	fmt.Println("found", pod.Name)
	// Output: found web
}

// A feed of your own needs only a Sink. This one serves a fixed object in each key.
func ExampleFromFunc() {
	fill := func(_ context.Context, namespace string, sink informerset.Sink) error {
		sink.Put(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "limits"},
			Data:       map[string]string{"pods": "10"},
		})
		// A feed that follows changes goes on after Synced, until its context ends.
		sink.Synced()
		return nil
	}

	set := informerset.New(informerset.Options[string]{})
	defer func() { must(set.Close()) }()
	defaults, err := informerset.Watch(set, "defaults",
		informerset.FromFunc(fill, informerset.FeedOptions[*corev1.ConfigMap]{}))
	must(err)

	must(set.Add(context.Background(), "team-a"))
	limits, err := defaults.Get("team-a", "limits")
	must(err)
	fmt.Println(limits.Data)
	// Output: map[pods:10]
}
