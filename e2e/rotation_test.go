package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

// A rotation gives a cluster's Secret one identity after another, and takes the rights
// of the last one away.
type rotation struct {
	*testing.T
	namespace string
	relay     *testcluster.Relay
	user      string
}

// issue returns a new identity: two tokens, then two certificates, and so on.
func (r *rotation) issue(n int) (user string, config *rest.Config) {
	if n%4 < 2 {
		account, err := shared.NewAccount(r.Context())
		must(r.T, err)
		return account.User(), account.Config
	}
	user = shared.Name("user")
	config, err := shared.NewUser(user)
	must(r.T, err)
	return user, config
}

// allow gives the rights to users and to nobody else. It waits until the server allows subject to read,
// or refuses that if verdict is false.
func (r *rotation) allow(subject string, verdict bool, users ...string) {
	binding := &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "reader"},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "reader"},
	}
	for _, user := range users {
		binding.Subjects = append(binding.Subjects, rbacv1.Subject{Kind: rbacv1.UserKind, Name: user})
	}
	_, err := shared.Client.RbacV1().RoleBindings(r.namespace).Update(r.Context(), binding, metav1.UpdateOptions{})
	must(r.T, err)
	rule := testcluster.Rule("", "configmaps", "get")
	must(r.T, shared.AwaitAccess(r.Context(), subject, r.namespace, rule, verdict))
}

// publish puts config in the cluster's Secret.
func (r *rotation) publish(config *rest.Config) {
	content := kubeconfigText(r.T, r.relay.Config(config))
	_, err := shared.Client.CoreV1().Secrets(r.namespace).Update(r.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "east", Labels: map[string]string{"cluster": "true"}},
		Data:       map[string][]byte{"kubeconfig": content},
	}, metav1.UpdateOptions{})
	must(r.T, err)
}

// It is not parallel, because it measures the whole process.
func TestRotationInPlaceFailsNoReadAndLeavesHeapAndSocketsFlat(t *testing.T) {
	// HTTP/2's health check timer holds a closed connection's buffers until it fires.
	t.Setenv("HTTP2_READ_IDLE_TIMEOUT_SECONDS", "1")
	const warmUp, rotations = 8, 500
	namespace, _, hub := accountInNamespace(t, "secrets")
	ctx, r := t.Context(), &rotation{T: t, namespace: namespace, relay: newRelay(t)}
	for _, manifest := range []string{
		"{apiVersion: v1, kind: Secret, metadata: {name: east}}",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: early}}",
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader},
 rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}]}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}}`,
	} {
		must(t, shared.Apply(ctx, namespace, "---\n"+manifest))
	}
	user, config := r.issue(0)
	r.allow(user, true, user)
	r.user = user
	r.publish(config)

	source, err := kubeconfig.New(hub.CoreV1().Secrets(namespace),
		kubeconfig.Options{Selector: "cluster", RotateInPlace: true})
	must(t, err)
	var client *kubernetes.Clientset
	var starts, lists atomic.Int32
	lc := lifecycle.New[kubeconfig.Cluster](lifecycle.Options{})
	set := informerset.New(informerset.Options[kubeconfig.Cluster]{})
	view, err := informerset.Watch(set, "configmaps",
		informerset.Reflector(func(kubeconfig.Cluster) typedcorev1.ConfigMapInterface {
			return client.CoreV1().ConfigMaps(namespace)
		}, informerset.FeedOptions[*corev1.ConfigMap]{}))
	must(t, err)
	connect := func(_ context.Context, s *lifecycle.Scope[kubeconfig.Cluster]) error {
		starts.Add(1)
		config, err := source.Config(s)
		if err != nil {
			return err
		}
		config.QPS = -1
		intercept(config, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.URL.Path == "/api/v1/namespaces/"+namespace+"/configmaps" && !req.URL.Query().Has("watch") {
				lists.Add(1)
			}
			return next.RoundTrip(req)
		})
		client, err = kubernetes.NewForConfig(config)
		return err
	}
	must(t, lc.Register("client", lifecycle.StartFunc[kubeconfig.Cluster](connect)))
	must(t, lc.Register("informers", set, "client"))
	runLifecycle(t, lc, source)
	east := kubeconfig.Cluster{Namespace: namespace, Name: "east"}
	lifecycletest.WaitForPhase(t, lc, east, lifecycle.Active)

	var inFlight sync.Mutex
	var readers errgroup.Group
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	reads := 0
	readers.Go(func() error {
		for reading.Err() == nil {
			inFlight.Lock()
			_, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, "early", metav1.GetOptions{})
			inFlight.Unlock()
			_, cacheErr := view.Get(east, namespace+"/early")
			if err := errors.Join(err, cacheErr); err != nil {
				return err
			}
			reads++
		}
		return nil
	})
	rotate := func(n int) {
		user, config := r.issue(n)
		r.allow(user, true, r.user, user)
		r.publish(config)
		eventually(t, func() error {
			me, err := client.AuthenticationV1().SelfSubjectReviews().
				Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
			must(t, err)
			return differ("user", user, me.Status.UserInfo.Username)
		})
		// A read that began as the old user must be answered before that user loses the rights.
		inFlight.Lock()
		old := r.user
		r.user = user
		inFlight.Unlock()
		r.allow(old, false, user)
	}

	for n := range warmUp {
		rotate(1 + n)
	}
	// The first watch keeps its connection, so two may be open.
	before := ownUsage(2)
	for n := range rotations {
		rotate(1 + warmUp + n)
	}
	stopReading()
	must(t, readers.Wait())
	var after usage
	eventually(t, func() error {
		sockets, _ := r.relay.Connections()
		after = ownUsage(sockets)
		return checkGrowth(before, after, usage{goroutines: 10, heapBytes: 512 << 10})
	})
	_, dialled := r.relay.Connections()
	t.Logf("%d reads and %d dials; before: %+v; after: %+v", reads, dialled, before, after)
	if dialled < rotations/2 || reads < rotations {
		t.Error("those are too few reads or dials to prove anything")
	}
	must(t, shared.Apply(ctx, namespace, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: late}}"))
	eventually(t, func() error {
		_, err := view.Get(east, namespace+"/late")
		return err
	})
	must(t, differ("starts and lists", []int32{1, 1}, []int32{starts.Load(), lists.Load()}))
}

// It is not parallel, because it measures the whole process.
func TestRotatingCredentialsLeavesHeapGoroutinesAndSocketsFlat(t *testing.T) {
	// Older versions of client-go never evict a cached transport.
	featuretesting.SetFeatureDuringTest(t, features.ClientsAllowTLSCacheGC, false)
	// HTTP/2's health check timer holds a closed connection's buffers until it
	// fires, by default after 30 s.
	t.Setenv("HTTP2_READ_IDLE_TIMEOUT_SECONDS", "1")
	// The padding makes a cached transport stand out from the heap's noise.
	const warmUp, rotations, padding = 10, 500, 8 << 10
	ctx, proxy := t.Context(), newProxy(t, shared)
	namespace, account, hub := accountInNamespace(t, "secrets")
	remote := proxy.Config(account.Config)
	source, err := kubeconfig.New(hub.CoreV1().Secrets(namespace), kubeconfig.Options{Selector: "cluster"})
	must(t, err)

	lc, connected := lifecycle.New[kubeconfig.Cluster](lifecycle.Options{}), make(chan error)
	start := func(ctx context.Context, s *lifecycle.Scope[kubeconfig.Cluster]) error {
		config, err := source.Config(s)
		if err == nil {
			err = typedcorev1.NewForConfigOrDie(config).RESTClient().Get().AbsPath("/version").Do(ctx).Error()
		}
		select {
		case connected <- err:
		case <-ctx.Done():
		}
		return err
	}
	must(t, lc.Register("client", lifecycle.StartFunc[kubeconfig.Cluster](start)))
	runLifecycle(t, lc, source)

	secrets := shared.Client.CoreV1().Secrets(namespace)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "east", Labels: map[string]string{"cluster": "true"}}}
	rotate := func(n int) {
		// PEM skips what precedes a block, so this is a new authority to client-go and the same one to TLS.
		config := rest.CopyConfig(remote)
		config.CAData = fmt.Appendf(nil, "%d%s\n%s", n, strings.Repeat("#", padding), remote.CAData)
		content := kubeconfigText(t, config)
		secret.Data = map[string][]byte{"kubeconfig": content}
		if n == 0 {
			_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
		} else {
			_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		}
		must(t, err)
		must(t, <-connected)
	}

	for n := range warmUp {
		rotate(n)
	}
	before := ownUsage(1)
	for n := range rotations {
		rotate(warmUp + n)
	}
	var after usage
	eventually(t, func() error {
		sockets, _ := proxy.Connections()
		after = ownUsage(sockets)
		allowed := usage{goroutines: 10, heapBytes: rotations * padding / 2}
		return errors.Join(checkGrowth(before, after, allowed), differ("open sockets", 1, sockets))
	})
	t.Logf("before: %+v; after: %+v", before, after)
	if _, dialled := proxy.Connections(); dialled < warmUp+rotations {
		t.Errorf("only %d connections were made, so the rotations shared some", dialled)
	}
}
