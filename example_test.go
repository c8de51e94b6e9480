package tenure_test

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func run(ctx context.Context, client kubernetes.Interface, serve func(context.Context, []*corev1.Pod) error) error {
	set := informerset.New(informerset.Options[string]{})
	pods, err := informerset.Watch(set, "pods",
		informerset.Reflector(client.CoreV1().Pods, informerset.FeedOptions[*corev1.Pod]{}))
	if err != nil {
		return err
	}
	app := lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
		list, err := pods.List(s.Key()) // synced by now
		if err != nil {
			return err // rolled back and retried
		}
		s.Go(func(ctx context.Context) error { return serve(ctx, list) }) // cancelled and awaited at the stop
		return nil
	})
	lc := lifecycle.New[string](lifecycle.Options{})
	if err := errors.Join(lc.Register("pods", set), lc.Register("app", app, "pods")); err != nil {
		return err
	}
	return lc.Run(ctx, resolver.Namespaces(client.CoreV1().Namespaces(), "example.com/managed=true"))
}

func Example() {
	client := fake.NewClientset(
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blue", Labels: map[string]string{"example.com/managed": "true"}}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "red"}},
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "blue", Name: "web"}},
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "red", Name: "db"}},
	)
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()
	err := run(ctx, client, func(ctx context.Context, pods []*corev1.Pod) error {
		fmt.Println("serving", pods[0].Namespace, pods[0].Name)
		shutDown()
		<-ctx.Done()
		fmt.Println("stopped:", lifecycle.CauseOf(ctx))
		return nil
	})
	fmt.Println("error:", err)
	// Output:
	// serving blue web
	// stopped: shutdown
	// error: <nil>
}
