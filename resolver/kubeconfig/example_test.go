package kubeconfig_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

// Each labelled Secret is a key. A subscriber gets its cluster's rest.Config from the Source.
func ExampleNew() {
	hub := fake.NewClientset(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "east", Labels: map[string]string{"cluster": "true"}},
		Data: map[string][]byte{"kubeconfig": []byte(`
current-context: east
contexts: [{name: east, context: {cluster: east}}]
clusters: [{name: east, cluster: {server: "https://east.example.com"}}]`)},
	})
	clusters, err := kubeconfig.New(hub.CoreV1().Secrets("fleet"), kubeconfig.Options{Selector: "cluster=true"})
	if err != nil {
		panic(err)
	}

	start := func(_ context.Context, s *lifecycle.Scope[kubeconfig.Cluster]) error {
		config, err := clusters.Config(s)
		if err != nil {
			return err
		}
		fmt.Println(s.Key(), "is at", config.Host) // build clients from config here
		return nil
	}
	lc := lifecycle.New[kubeconfig.Cluster](lifecycle.Options{})
	if err := lc.Register("client", lifecycle.StartFunc[kubeconfig.Cluster](start)); err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, clusters) }()
	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	shutDown()
	<-ran
	// Output: fleet/east is at https://east.example.com
}
