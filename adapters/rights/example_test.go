package rights_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/lifecycle"
)

// The program's RoleBinding has the finalizer for as long as its namespace is served.
func Example() {
	// A program gets its client from dynamic.NewForConfig.
	client := fake.NewSimpleDynamicClient(scheme.Scheme, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: "blue", Name: "my-app"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "my-app"},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "system", Name: "my-app"}},
	})
	holder, err := rights.New(client, rights.Options{
		Binding:   "my-app",
		Finalizer: "example.com/rights",
		// A program returns nil only once none of its own finalizers is left in the namespace.
		Finished: func(context.Context, string) error { return nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	lc := lifecycle.New[string](lifecycle.Options{})
	if err := lc.Register("rights", holder); err != nil {
		log.Fatal(err)
	}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { _ = lc.Run(ctx, nil) })

	printFinalizers := func(when string) {
		bindings := client.Resource(rbacv1.SchemeGroupVersion.WithResource("rolebindings")).Namespace("blue")
		binding, err := bindings.Get(ctx, "my-app", metav1.GetOptions{})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(when, binding.GetFinalizers())
	}
	if err := lc.Add(ctx, "blue"); err != nil {
		log.Fatal(err)
	}
	printFinalizers("served:")
	if err := lc.Remove(ctx, "blue"); err != nil {
		log.Fatal(err)
	}
	printFinalizers("removed:")
	// Output:
	// served: [example.com/rights]
	// removed: []
}
