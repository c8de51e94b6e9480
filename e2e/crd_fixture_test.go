package e2e

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/e2e/internal/testcluster"
)

// A Timer is a custom resource. One whose field "every" is no duration does not decode.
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

func newTimers(t *testing.T) timers {
	return timers{T: t, group: shared.Name("timers") + ".example.com"}
}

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

// install applies the CRD with the one version v1.
func (k timers) install() {
	k.Helper()
	k.installWith(`
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, properties: {every: {type: string}}}}`)
}

// installWith applies the CRD. moreSpec is YAML that continues its spec, and must have the versions.
func (k timers) installWith(moreSpec string) {
	k.Helper()
	must(k.T, shared.Apply(k.Context(), "", fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: timers.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Timer, plural: timers}`, k.group)+moreSpec))
}

// patchCRD applies a JSON patch.
func (k timers) patchCRD(patch string) {
	k.Helper()
	_, err := crds().Patch(k.Context(), "timers."+k.group, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	must(k.T, err)
}

func (k timers) uninstall() {
	k.Helper()
	must(k.T, crds().Delete(k.Context(), "timers."+k.group, metav1.DeleteOptions{}))
}

func crds() dynamic.ResourceInterface {
	version := schema.GroupVersion{Group: "apiextensions.k8s.io", Version: "v1"}
	return shared.Dynamic.Resource(version.WithResource("customresourcedefinitions"))
}

func (k timers) put(namespace, name, every string) {
	k.Helper()
	// The server takes a moment to serve a new CRD.
	eventually(k.T, func() error {
		return shared.Apply(k.Context(), namespace,
			fmt.Sprintf(`{apiVersion: %s/v1, kind: Timer, metadata: {name: %s}, every: %q}`, k.group, name, every))
	})
}

func (k timers) allow(m *managerFixture, namespace string) {
	k.Helper()
	grantRule(k.T, m.account, namespace, testcluster.ListWatch(k.group, "timers"))
}
