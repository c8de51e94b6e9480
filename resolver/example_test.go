package resolver_test

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A Resolver is the union of its sources, and lists the keys that are live.
func ExampleNew() {
	live := resolver.New(resolver.Static("default", "shop"), resolver.Static("shop", "mail"))

	lc := lifecycle.New[string](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, live) }()
	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	fmt.Println(slices.Sorted(slices.Values(live.Snapshot())))
	fmt.Println(live.Has("shop"), live.Has("wiki"))

	shutDown()
	<-ran
	// Output:
	// [default mail shop]
	// true false
}

func ExampleNamespaces() {
	clientset := fake.NewClientset(
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{"team": "blue"}}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "mail", Labels: map[string]string{"team": "red"}}},
	)
	source := resolver.Namespaces(clientset.CoreV1().Namespaces(), "team=blue")

	lc := lifecycle.New[string](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, source) }()
	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	fmt.Println(lc.Desired())

	shutDown()
	<-ran
	// Output: [shop]
}

func ExampleConfigMap() {
	clientset := fake.NewClientset(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "my-system", Name: "tenants"},
		Data:       map[string]string{"namespaces": "- shop\n- mail # since March\n"},
	})
	source := resolver.ConfigMap(clientset.CoreV1().ConfigMaps("my-system"), "tenants", "namespaces")

	lc := lifecycle.New[string](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, source) }()
	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	fmt.Println(slices.Sorted(slices.Values(lc.Desired())))

	shutDown()
	<-ran
	// Output: [mail shop]
}

// This selects each namespace that holds a labelled Service.
func ExampleFromObjects() {
	public := map[string]string{"public": "true"}
	clientset := fake.NewClientset(
		&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "cart", Labels: public}},
		&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "search", Labels: public}},
		&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "mail", Name: "queue"}},
	)
	namespaceOf := func(service *corev1.Service) ([]string, error) {
		return []string{service.Namespace}, nil
	}
	source := resolver.FromObjects(clientset.CoreV1().Services(metav1.NamespaceAll), "public=true", namespaceOf)

	lc := lifecycle.New[string](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, source) }()
	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	fmt.Println(lc.Desired())

	shutDown()
	<-ran
	// Output: [shop]
}

// A key need not be a namespace. Give any other sort of key a type of its own.
func ExampleStatic() {
	type region string
	source := resolver.Static[region]("EU West", "US East")

	lc := lifecycle.New[region](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, source) }()
	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	fmt.Printf("%q\n", slices.Sorted(slices.Values(lc.Desired())))

	shutDown()
	<-ran
	// Output: ["EU West" "US East"]
}

func ExampleManual() {
	var manual resolver.Manual[string]
	live := resolver.New(&manual, resolver.Static("default"))

	lc := lifecycle.New[string](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, live) }()
	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	for _, key := range []string{"shop", "default"} {
		if err := manual.Add(key); err != nil {
			panic(err)
		}
	}
	fmt.Println(live.Has("shop"), live.Has("default"))

	manual.Remove("shop")
	manual.Remove("default") // the static source still desires it
	fmt.Println(live.Has("shop"), live.Has("default"))

	shutDown()
	<-ran
	// Output:
	// true true
	// false true
}

func ExampleFilter() {
	isTeam := func(name string) bool { return strings.HasPrefix(name, "team-") }
	source := resolver.Filter(resolver.Static("team-blue", "kube-system"), isTeam)

	lc := lifecycle.New[string](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, source) }()
	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	fmt.Println(lc.Desired())

	shutDown()
	<-ran
	// Output: [team-blue]
}

func ExampleNamePatterns() {
	keep, err := resolver.NamePatterns("team-*, !team-old-*")
	if err != nil {
		panic(err)
	}
	// Give keep to Filter.
	fmt.Println(keep("team-blue"), keep("team-old-red"), keep("default"))
	// Output: true false false
}

// This selects a team's namespaces, except those that a ConfigMap lists.
func ExampleExcept() {
	blue := map[string]string{"team": "blue"}
	clientset := fake.NewClientset(
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: blue}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "mail", Labels: blue}},
		&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: "my-system", Name: "paused"},
			Data:       map[string]string{"namespaces": "mail"},
		},
	)
	source := resolver.Except(
		resolver.Namespaces(clientset.CoreV1().Namespaces(), "team=blue"),
		resolver.ConfigMap(clientset.CoreV1().ConfigMaps("my-system"), "paused", "namespaces"),
	)

	lc := lifecycle.New[string](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, source) }()
	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	fmt.Println(lc.Desired())

	shutDown()
	<-ran
	// Output: [shop]
}

// This selects the labelled namespaces of two clusters. Package kubeconfig has a source that finds
// clusters in Secrets.
func ExampleNest() {
	type cluster string
	type tenant = resolver.Nested[cluster, string]

	blue := map[string]string{"team": "blue"}
	clients := map[cluster]*fake.Clientset{
		"east": fake.NewClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: blue}}),
		"west": fake.NewClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "mail", Labels: blue}}),
	}
	open := func(scope *lifecycle.Scope[cluster]) (lifecycle.Source[string], error) {
		return resolver.Namespaces(clients[scope.Key()].CoreV1().Namespaces(), "team=blue"), nil
	}
	source := resolver.Nest(resolver.Static[cluster]("east", "west"), open)

	lc := lifecycle.New[tenant](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, source) }()
	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	var names []string
	for _, key := range lc.Desired() {
		names = append(names, key.String())
	}
	slices.Sort(names)
	fmt.Println(names)

	shutDown()
	<-ran
	// Output: [east/shop west/mail]
}

func ExampleParseSelector() {
	_, err := resolver.ParseSelector("team,!team")
	fmt.Println(err)
	// Output:
	// invalid label selector "team,!team": it can never match, because the label "team" must be both present and absent
}
