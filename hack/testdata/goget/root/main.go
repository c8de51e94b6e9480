package main

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"

	"github.com/tenure/tenure/informerset"
)

func main() {
	ctx, scheme := context.Background(), runtime.NewScheme()
	check(corev1.AddToScheme(scheme))
	client := fake.NewSimpleDynamicClient(scheme, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "blue", Name: "web"}})
	set := informerset.New(informerset.Options[string]{})
	pods, err := informerset.Watch(set, "pods", informerset.Reflector(
		client.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace, informerset.FeedOptions[*unstructured.Unstructured]{}))
	check(err)
	pods.Handle(func(_ context.Context, e informerset.Event[string, *unstructured.Unstructured]) {
		if e.Type == informerset.LeftScope {
			fmt.Printf("stop %s: %v\n", e.Key, e.Cause)
		} else {
			fmt.Println("start", e.Key)
		}
	})
	check(errors.Join(set.Add(ctx, "blue"), set.Remove(ctx, "blue"), set.Close()))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
