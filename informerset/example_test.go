package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// A Set works alone, through Add, Remove and Close.
func Example() {
	ctx := context.Background()
	client := fake.NewClientset(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team-a", Name: "web"}})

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

func ExampleView_HandleScope() {
	client := fake.NewClientset(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team-a", Name: "web"}})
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

func ExampleFromFactory() {
	client := fake.NewClientset(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team-a", Name: "web"}})
	factories := informerset.NewFactories(func(namespace string) (informers.SharedInformerFactory, error) {
		return informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace)), nil
	})
	pick := func(f informers.SharedInformerFactory) cache.SharedIndexInformer {
		return f.Core().V1().Pods().Informer()
	}

	set := informerset.New(informerset.Options[string]{})
	defer func() { must(set.Close()) }()
	pods, err := informerset.Watch(set, "pods", informerset.FromFactory(factories, pick, informerset.FeedOptions[*corev1.Pod]{}))
	must(err)

	must(set.Add(context.Background(), "team-a"))
	all, err := pods.ListAll()
	must(err)
	fmt.Println(len(all), "pod")
	// Output: 1 pod
}

// A feed of your own needs only a Sink. This one serves a fixed object in each key.
func ExampleFromFunc() {
	set := informerset.New(informerset.Options[string]{})
	defer set.Close()
	defaults, err := informerset.Watch(set, "defaults", informerset.FromFunc(func(_ context.Context, namespace string, sink informerset.Sink) error {
		sink.Put(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "limits"},
			Data:       map[string]string{"pods": "10"},
		})
		sink.Synced() // a feed that follows changes goes on from here, until its context ends
		return nil
	}, informerset.FeedOptions[*corev1.ConfigMap]{}))
	if err != nil {
		log.Fatal(err)
	}
	if err := set.Add(context.Background(), "blue"); err != nil {
		log.Fatal(err)
	}
	limits, err := defaults.Get("blue", "limits")
	fmt.Println(limits.Data, err)
	// Output: map[pods:10] <nil>
}
