package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func ExampleNamespaces() {
	clientset := fake.NewSimpleClientset(
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{"team": "blue"}}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "mail", Labels: map[string]string{"team": "red"}}},
	)
	live := resolver.New(
		resolver.Namespaces(clientset.CoreV1().Namespaces(), "team=blue"),
		resolver.Static("default"),
	)

	lc := lifecycle.New[string](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, live) }()

	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	fmt.Println(slices.Sorted(slices.Values(live.Snapshot())))
	shutDown()
	<-ran
	// Output: [default shop]
}

func ExampleManual() {
	var manual resolver.Manual[string]
	live := resolver.New(&manual, resolver.Static("default"))

	lc := lifecycle.New[string](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, live) }()

	if err := errors.Join(manual.Add("shop"), manual.Add("default"), lc.WaitSettled(ctx)); err != nil {
		panic(err)
	}
	fmt.Println(live.Has("shop"), live.Has("default"))

	manual.Remove("shop")
	manual.Remove("default") // the static source still wants it
	fmt.Println(live.Has("shop"), live.Has("default"))
	shutDown()
	<-ran
	// Output:
	// true true
	// false true
}
