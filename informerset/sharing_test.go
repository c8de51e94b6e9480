package informerset_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
)

func TestViewsOfOneResourceNameReadTheirOwnClients(t *testing.T) {
	withEachFeed(t, ownRequests, func(w *world) {
		w.maps.put("a/x", "first")
		w.secrets.put("a/x", "second")
		first := w.watch(w.maps, feedOptions{})
		second, err := informerset.Watch(w.set, "configmaps", w.feed(w.secrets, feedOptions{}))
		w.ok(err)
		w.run()
		w.add("a")
		w.holds(first, "a", "a/x=first")
		w.holds(second, "a", "a/x=second")
	})
}

func areShared[T metav1.Object](t *testing.T, first, second informerset.Feed[string, T]) bool {
	set := informerset.New(setOptions{})
	a, err := informerset.Watch(set, "configmaps", first)
	assert.NoError(t, err)
	b, err := informerset.Watch(set, "configmaps", second)
	assert.NoError(t, err)
	return a == b
}

func TestOnlyOneAndTheSameClientIsShared(t *testing.T) {
	config := &rest.Config{Host: "http://memory.invalid"}
	typed := func(c kubernetes.Interface) feed { return informerset.Reflector(c.CoreV1().ConfigMaps, feedOptions{}) }
	for name, newClient := range map[string]func() kubernetes.Interface{
		"real": func() kubernetes.Interface { return kubernetes.NewForConfigOrDie(config) },
		"fake": func() kubernetes.Interface { return fake.NewClientset() },
	} {
		client := newClient()
		assert.Equal(t, true, areShared(t, typed(client), typed(client)), name)
		assert.Equal(t, false, areShared(t, typed(client), typed(newClient())), name)
	}

	client := dynamic.NewForConfigOrDie(config)
	untyped := func(resource string) informerset.Feed[string, *unstructured.Unstructured] {
		clientFor := client.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace
		return informerset.Reflector(clientFor, informerset.FeedOptions[*unstructured.Unstructured]{})
	}
	assert.Equal(t, true, areShared(t, untyped("configmaps"), untyped("configmaps")))
	assert.Equal(t, false, areShared(t, untyped("configmaps"), untyped("secrets")))

	s := newServer(&object{})
	mapped := func(suffix string) feed {
		return informerset.Reflector(func(key string) frontClient { return frontClient{behind: s.client(key + suffix)} }, feedOptions{})
	}
	one := mapped("-a")
	assert.Equal(t, true, areShared(t, one, one))
	assert.Equal(t, false, areShared(t, one, mapped("-b")))

	prod, staging := &mapping{s, map[string]string{"acme": "acme-prod"}}, &mapping{s, map[string]string{"acme": "acme-staging"}}
	method := func(m *mapping) feed { return informerset.Reflector(m.clientFor, feedOptions{}) }
	assert.Equal(t, true, areShared(t, method(prod), method(prod)))
	assert.Equal(t, false, areShared(t, method(prod), method(staging)))
}

// Two mappings make the same client for most keys, but not for all.
type mapping struct {
	server     *server
	namespaces map[string]string
}

func (m *mapping) clientFor(key string) client { return m.server.client(m.namespaces[key]) }
