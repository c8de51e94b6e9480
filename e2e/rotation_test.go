package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
		return "system:serviceaccount:default:" + account.Name(), account.Config
	}
	user = shared.Name("user")
	config, err := shared.NewUser(user)
	must(r.T, err)
	return user, config
}

// allow binds only users, and waits until the server gives verdict for subject.
func (r *rotation) allow(subject string, verdict bool, users ...string) {
	binding := &rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "reader"}, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "reader"}}
	for _, user := range users {
		binding.Subjects = append(binding.Subjects, rbacv1.Subject{Kind: rbacv1.UserKind, Name: user})
	}
	_, err := shared.Client.RbacV1().RoleBindings(r.namespace).Update(r.Context(), binding, metav1.UpdateOptions{})
	must(r.T, err)
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: subject, ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: r.namespace, Verb: "get", Resource: "configmaps"},
	}}
	eventually(r.T, func() error {
		answer, err := shared.Client.AuthorizationV1().SubjectAccessReviews().Create(r.Context(), review, metav1.CreateOptions{})
		return errors.Join(err, differ("allowed", verdict, answer.Status.Allowed))
	})
}

func (r *rotation) publish(config *rest.Config) {
	path, err := shared.Kubeconfig(r.relay.Config(config))
	must(r.T, err)
	content, err := os.ReadFile(path) //nolint:gosec // it is the test's own
	must(r.T, err)
	_, err = shared.Client.CoreV1().Secrets(r.namespace).Update(r.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "east", Labels: map[string]string{"cluster": "true"}}, Data: map[string][]byte{"kubeconfig": content},
	}, metav1.UpdateOptions{})
	must(r.T, err)
}

// It is not parallel, because it measures the whole process.
func TestRotationInPlaceFailsNoReadAndLeavesHeapAndSocketsFlat(t *testing.T) {
	t.Setenv("HTTP2_READ_IDLE_TIMEOUT_SECONDS", "1") // that timer holds a closed connection's buffers
	const warmUp, rotations = 8, 500
	namespace, _, hub := accountInNamespace(t, "secrets")
	ctx, r := t.Context(), &rotation{T: t, namespace: namespace, relay: newRelay(t)}
	for _, manifest := range []string{
		"{apiVersion: v1, kind: Secret, metadata: {name: east}}",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: early}}",
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}]}`,
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}}",
	} {
		must(t, shared.Apply(ctx, namespace, "---\n"+manifest))
	}
	user, config := r.issue(0)
	r.allow(user, true, user)
	r.user = user
	r.publish(config)

	source, err := kubeconfig.New(hub.CoreV1().Secrets(namespace), kubeconfig.Options{Selector: "cluster", RotateInPlace: true})
	must(t, err)
	var client *kubernetes.Clientset
	var starts, lists atomic.Int32
	lc, set := lifecycle.New[kubeconfig.Cluster](lifecycle.Options{}), informerset.New(informerset.Options[kubeconfig.Cluster]{})
	view, err := informerset.Watch(set, "configmaps", informerset.Reflector(func(kubeconfig.Cluster) typedcorev1.ConfigMapInterface {
		return client.CoreV1().ConfigMaps(namespace)
	}, informerset.FeedOptions[*corev1.ConfigMap]{}))
	must(t, errors.Join(err, lc.Register("client", lifecycle.StartFunc[kubeconfig.Cluster](func(_ context.Context, s *lifecycle.Scope[kubeconfig.Cluster]) error {
		starts.Add(1)
		config, err := source.Config(s)
		if err != nil {
			return err
		}
		config.QPS = -1
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripFunc(func(req *http.Request) (*http.Response, error) {
				if req.URL.Path == "/api/v1/namespaces/"+namespace+"/configmaps" && !req.URL.Query().Has("watch") {
					lists.Add(1)
				}
				return next.RoundTrip(req)
			})
		})
		client, err = kubernetes.NewForConfig(config)
		return err
	})), lc.Register("informers", set, "client")))
	runUntilTestEnds(t, lc, source)
	east := kubeconfig.Cluster{Namespace: namespace, Name: "east"}
	lifecycletest.WaitForPhase(t, lc, east, lifecycle.Active)

	var inFlight sync.Mutex
	var readers errgroup.Group
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	reads := 0
	readers.Go(func() error {
		for ; reading.Err() == nil; reads++ {
			inFlight.Lock()
			_, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, "early", metav1.GetOptions{})
			inFlight.Unlock()
			if _, cacheErr := view.Get(east, namespace+"/early"); err != nil || cacheErr != nil {
				return errors.Join(err, cacheErr)
			}
		}
		return nil
	})
	rotate := func(n int) {
		user, config := r.issue(n)
		r.allow(user, true, r.user, user)
		r.publish(config)
		eventually(t, func() error {
			me, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
			must(t, err)
			return differ("user", user, me.Status.UserInfo.Username)
		})
		inFlight.Lock() // a read that set out as the old user is answered first
		old := r.user
		r.user = user
		inFlight.Unlock()
		r.allow(old, false, user)
	}

	for n := range warmUp {
		rotate(1 + n)
	}
	heapBefore, goroutinesBefore := heapAndGoroutines()
	for n := range rotations {
		rotate(1 + warmUp + n)
	}
	stopReading()
	must(t, readers.Wait())
	var growth string
	eventually(t, func() error {
		heap, goroutines := heapAndGoroutines()
		sockets, dialled := r.relay.Connections()
		growth = fmt.Sprintf("%d reads; heap %+d KiB, goroutines %+d, %d of %d sockets open", reads, (heap-heapBefore)>>10, goroutines-goroutinesBefore, sockets, dialled)
		// The first watch keeps its connection.
		if heap-heapBefore > 512<<10 || goroutines-goroutinesBefore > 10 || sockets > 2 || dialled < rotations/2 || reads < rotations {
			return errors.New(growth)
		}
		return nil
	})
	t.Log(growth)
	must(t, shared.Apply(ctx, namespace, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: late}}"))
	eventually(t, func() error { _, err := view.Get(east, namespace+"/late"); return err })
	must(t, differ("starts and lists", []int32{1, 1}, []int32{starts.Load(), lists.Load()}))
}
