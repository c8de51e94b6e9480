package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

type Timer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Every             metav1.Duration `json:"every"`
}

type TimerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Timer `json:"items"`
}

func (t *Timer) DeepCopyObject() runtime.Object {
	return &Timer{t.TypeMeta, *t.DeepCopy(), t.Every}
}

func (l *TimerList) DeepCopyObject() runtime.Object {
	return &TimerList{l.TypeMeta, l.ListMeta, slices.Clone(l.Items)}
}

// timers is a custom kind in a group of its own.
type timers struct {
	*testing.T
	group string
}

func newTimers(t *testing.T) timers { return timers{t, shared.Name("timers") + ".example.com"} }

func (k timers) addToScheme(_ *controllerruntime.Options, o *ctrl.Options) {
	version := schema.GroupVersion{Group: k.group, Version: "v1"}
	o.Scheme = runtime.NewScheme()
	o.Scheme.AddKnownTypes(version, &Timer{}, &TimerList{})
	metav1.AddToGroupVersion(o.Scheme, version)
	must(k.T, scheme.AddToScheme(o.Scheme))
}

func (k timers) resource(version string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: k.group, Version: version, Resource: "timers"}
}

func (k timers) install() {
	k.Helper()
	must(k.T, shared.Apply(k.Context(), "", fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: timers.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Timer, plural: timers}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {every: {type: string}}}}}`, k.group)))
}

func (k timers) put(namespace, name, every string) {
	k.Helper()
	eventually(k.T, func() error { // the CRD takes a moment
		return shared.Apply(k.Context(), namespace, fmt.Sprintf(`{apiVersion: %s/v1, kind: Timer, metadata: {name: %s}, every: %q}`, k.group, name, every))
	})
}

func (k timers) allow(m *managerFixture, namespace string) {
	k.Helper()
	_, err := m.account.Grant(k.Context(), namespace, testcluster.ListWatch(k.group, "timers"))
	must(k.T, err)
}

func TestManagerFollowsAnOptionalKindAsItComesAndGoes(t *testing.T) {
	t.Parallel()
	kind := newTimers(t)
	m := newManagerFixture(t, kind.addToScheme, func(o *controllerruntime.Options, _ *ctrl.Options) {
		o.OptionalKinds = controllerruntime.KindsOf(&Timer{})
	})
	m.reads = context.WithoutCancel(t.Context()) // two looks for the kind come on top of the usual time
	tenant, barred := m.served("a"), m.served()
	kind.allow(m, tenant)
	must(t, m.controller().Watches(&Timer{}, &handler.EnqueueRequestForObject{}).Complete(m.record()))
	m.start()
	m.awaitReconciles(tenant, "a")
	m.refused(controllerruntime.ErrKindAbsent, m.get(tenant, "hourly", &Timer{}))

	kind.install()
	kind.put(tenant, "hourly", "1h")
	m.awaitReconciles(tenant, "hourly")
	if err := m.get(barred, "hourly", &Timer{}); errors.Is(err, controllerruntime.ErrKindAbsent) || !apierrors.IsForbidden(err) {
		t.Errorf("without the right, a read returned %v", err)
	}

	crds := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	must(t, shared.Dynamic.Resource(crds).Delete(t.Context(), "timers."+kind.group, metav1.DeleteOptions{}))
	eventually(t, func() error {
		return differ("absent", true, errors.Is(m.get(tenant, "hourly", &Timer{}), controllerruntime.ErrKindAbsent))
	})
	m.await(tenant, lifecycle.Active)
}

func TestManagerIsolatesAnObjectThatDoesNotDecode(t *testing.T) {
	t.Parallel()
	for _, clusterWide := range []bool{false, true} {
		t.Run(fmt.Sprint("clusterWide=", clusterWide), func(t *testing.T) {
			t.Parallel()
			kind := newTimers(t)
			m := newManagerFixture(t, kind.addToScheme, func(o *controllerruntime.Options, _ *ctrl.Options) { o.ClusterWide = clusterWide })
			careless, other := m.served(), m.served()
			kind.install()
			kind.allow(m, "")
			kind.put(careless, "listed", "1 day")
			kind.put(careless, "good", "1h")
			must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id).For(&Timer{}).Complete(m.record()))
			m.start()
			m.awaitReconciles(careless, "good")

			kind.put(careless, "watched", "2 days")
			for _, namespace := range []string{careless, other} {
				kind.put(namespace, "later", "1m")
				m.awaitReconciles(namespace, "later")
			}
			m.await(other, lifecycle.Active)
			if err := fmt.Sprint(m.await(careless, lifecycle.Degraded).Err); !strings.Contains(err, "listed") || !strings.Contains(err, "watched") {
				t.Errorf("status says %s", err)
			}
			m.refused(informerset.ErrNotSynced, m.lists(&TimerList{}, nil, controllerruntime.Strict{}))

			kind.put(careless, "listed", "24h")
			kind.put(careless, "watched", "48h")
			m.await(careless, lifecycle.Active)
			m.awaitReconciles(careless, "listed", "watched")
		})
	}
}
