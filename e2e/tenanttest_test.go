package e2e

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/tenure/tenure/adapters/controllerruntime/tenanttest"
	"github.com/tenure/tenure/e2e/internal/testcluster"
)

func listConfigMaps(ctx context.Context, client kubernetes.Interface, namespace string) error {
	_, err := client.CoreV1().ConfigMaps(namespace).List(ctx, metav1.ListOptions{Limit: 1})
	return err
}

func TestTenanttestForbidsOneNamespaceAndEndsItsWatches(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), tenanttest.New(t, shared.Admin)
	client, ns, other := clientOf(t, cluster.Config()), newNamespace(t), newNamespace(t)
	ended, err := client.CoreV1().ConfigMaps(ns).Watch(ctx, metav1.ListOptions{})
	must(t, err)
	defer ended.Stop()
	kept, err := client.CoreV1().ConfigMaps(other).Watch(ctx, metav1.ListOptions{})
	must(t, err)
	defer kept.Stop()

	first, second := cluster.Forbid(t, ns), cluster.Forbid(t, ns)
	select {
	case event, isOpen := <-ended.ResultChan():
		must(t, differ(fmt.Sprint("the watch is open, and brings ", event), false, isOpen))
	case <-time.After(time.Minute):
		t.Fatal("the watch has not ended")
	}
	must(t, shared.Apply(ctx, other, fmt.Sprintf(sourceManifest, "a", "b")))
	must(t, differ("the event in another namespace", "ADDED", string((<-kept.ResultChan()).Type)))

	must(t, isRefusalWith(listConfigMaps(ctx, client, ns),
		`cannot list resource "configmaps" in API group "" in the namespace "`+ns))
	must(t, isRefusalWith(client.AppsV1().Deployments(ns).Delete(ctx, "a", metav1.DeleteOptions{}),
		`cannot delete resource "deployments"`))
	_, getErr := client.CoreV1().Namespaces().Get(ctx, ns, metav1.GetOptions{})
	_, patchErr := client.CoreV1().Namespaces().Patch(ctx, ns, types.MergePatchType, []byte("{}"),
		metav1.PatchOptions{}, "status")
	must(t, getErr)
	must(t, patchErr)
	must(t, listConfigMaps(ctx, client, other))
	must(t, listConfigMaps(ctx, client, ""))
	must(t, listConfigMaps(ctx, shared.Client, ns))

	first()
	first()
	must(t, isRefusalWith(listConfigMaps(ctx, client, ns), ns))
	second()
	must(t, listConfigMaps(ctx, client, ns))

	t.Run("until the test ends", func(t *testing.T) { cluster.Forbid(t, ns) })
	must(t, listConfigMaps(ctx, client, ns))
}

func TestTenanttestWorksWithTheRightsOfAServiceAccount(t *testing.T) {
	t.Parallel()
	ctx, cluster, ns := t.Context(), tenanttest.New(t, shared.Admin), newNamespace(t)
	account, err := shared.NewAccount(ctx)
	must(t, err)
	grantRule(t, account, ns, testcluster.ListWatch("", "configmaps"))
	config := cluster.Config()
	config.Impersonate.UserName = account.User()
	client := clientOf(t, config)
	must(t, errors.Join(listConfigMaps(ctx, client, ns), isRefusalWith(listConfigMaps(ctx, client, ""), account.Name())))

	config.Impersonate.Groups = []string{"system:masters"}
	cluster.Forbid(t, ns)
	must(t, isRefusalWith(listConfigMaps(ctx, client, ns), ns))
	must(t, isRefusalWith(listConfigMaps(ctx, clientOf(t, config), ns), ns))
}

func TestTenanttestSlowsOneNamespace(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), tenanttest.New(t, shared.Admin)
	client, ns, other := clientOf(t, cluster.Config()), newNamespace(t), newNamespace(t)
	const delay = 300 * time.Millisecond
	undo, began := cluster.Slow(t, ns, delay), time.Now()
	must(t, listConfigMaps(ctx, client, ns))
	must(t, differ("the request was delayed", true, time.Since(began) >= delay))
	undo()

	undo = cluster.Slow(t, ns, time.Hour)
	held := make(chan error, 1)
	go func() { held <- listConfigMaps(ctx, client, ns) }()
	must(t, errors.Join(listConfigMaps(ctx, client, other), listConfigMaps(ctx, client, "")))
	impatient, cancel := context.WithTimeout(ctx, delay)
	defer cancel()
	err := listConfigMaps(impatient, client, ns)
	must(t, differ(fmt.Sprint("the context has ended it: ", err), true, errors.Is(err, context.DeadlineExceeded)))
	must(t, differ("answers to the request that is held", 0, len(held)))
	undo()
	must(t, <-held)
}

func TestTenanttestDeletesTheRightsFirstAndWaitsForFinalizers(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), tenanttest.New(t, shared.Admin)
	p := &holderProgram{fixture: newFixtureWithoutRights(t)}
	ns, err := p.newTenant()
	must(t, err)
	p.addWork(ns)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "running"},
		Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "c", Image: "c"}}},
	}
	_, err = shared.Client.CoreV1().Pods(ns).Create(ctx, pod, metav1.CreateOptions{})
	must(t, err)
	namespaces, configMaps := shared.Client.CoreV1().Namespaces(), shared.Client.CoreV1().ConfigMaps(ns)
	old, err := namespaces.Get(ctx, ns, metav1.GetOptions{})
	must(t, err)

	// This plays a reconciler, and looks at what it would find when it comes to finalize.
	finalized := make(chan error, 1)
	go func() {
		err := testcluster.Eventually(ctx, func() error {
			work, err := configMaps.Get(ctx, "work", metav1.GetOptions{})
			return errors.Join(err, differ("it is being deleted", true, err == nil && work.DeletionTimestamp != nil))
		})
		_, bindingErr := shared.Client.RbacV1().RoleBindings(ns).Get(ctx, p.id, metav1.GetOptions{})
		_, namespaceErr := namespaces.Get(ctx, ns, metav1.GetOptions{})
		_, patchErr := configMaps.Patch(ctx, "work", types.MergePatchType, []byte(dropFinalizers), metav1.PatchOptions{})
		finalized <- errors.Join(err, namespaceErr, patchErr,
			differ("the binding is gone", true, apierrors.IsNotFound(bindingErr)))
	}()
	recreate := cluster.Delete(t, ns)
	must(t, <-finalized)
	_, err = namespaces.Get(ctx, ns, metav1.GetOptions{})
	must(t, differ("the namespace is gone", true, apierrors.IsNotFound(err)))

	recreate()
	next, err := namespaces.Get(ctx, ns, metav1.GetOptions{})
	must(t, err)
	_, err = shared.Client.CoreV1().Pods(ns).Get(ctx, pod.Name, metav1.GetOptions{})
	must(t, errors.Join(
		differ("labels", old.Labels, next.Labels),
		differ("the UID is new", true, next.UID != old.UID),
		differ("the Pod is gone", true, apierrors.IsNotFound(err))))
}

// A fatalRecorder keeps the message that would have ended a test.
type fatalRecorder struct {
	testing.TB
	message string
}

func (d *fatalRecorder) Fatal(args ...any) { d.Fatalf("%s", fmt.Sprint(args...)) }

func (d *fatalRecorder) Fatalf(format string, args ...any) {
	d.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestTenanttestNamesBadInput(t *testing.T) {
	t.Parallel()
	cluster, ns := tenanttest.New(t, shared.Admin), newNamespace(t)
	for want, call := range map[string]func(testing.TB){
		"the config is nil":                        func(t testing.TB) { tenanttest.New(t, nil) },
		`"" is not the name of a namespace`:        func(t testing.TB) { cluster.Forbid(t, "") },
		"must be positive":                         func(t testing.TB) { cluster.Slow(t, ns, 0) },
		`it has no label with the key "team=blue"`: func(t testing.TB) { cluster.Deselect(t, ns, "team=blue") },
		`"absent" not found`:                       func(t testing.TB) { cluster.Delete(t, "absent") },
		"may not be deleted":                       func(t testing.TB) { cluster.Delete(t, metav1.NamespaceDefault) },
	} {
		recorder := &fatalRecorder{TB: t}
		var test sync.WaitGroup
		test.Go(func() { call(recorder) })
		test.Wait()
		if !strings.Contains(recorder.message, want) {
			t.Errorf("the test ended with %q, want %q", recorder.message, want)
		}
	}
}
