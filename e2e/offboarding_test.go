package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

// An offboarding is the example operator with its record, drain and hold on its rights.
type offboarding struct{ *operatorRun }

func startOffboarding(t *testing.T, cluster *testcluster.Cluster) *offboarding {
	t.Helper()
	o := prepareOffboarding(t, cluster)
	o.restart()
	return o
}

func prepareOffboarding(t *testing.T, cluster *testcluster.Cluster, components ...string) *offboarding {
	t.Helper()
	in := install(t, cluster, cluster.Name("operator"), append(components, "records", "holder")...)
	return &offboarding{&operatorRun{T: t, cluster: cluster, in: in}}
}

func (o *offboarding) restart() { o.startFrom(operatorExample) }

// startFrom starts the operator in folder, and makes it the one that o stands for.
func (o *offboarding) startFrom(folder string, args ...string) *operatorRun {
	o.operatorRun = startOperatorFrom(o.T, o.in, folder, args...)
	return o.operatorRun
}

// deleteByForce removes a namespace and not what is in it, as an impatient administrator would.
func (o *offboarding) deleteByForce(name string) {
	o.Helper()
	namespaces := o.cluster.Client.CoreV1().Namespaces()
	must(o.T, namespaces.Delete(o.Context(), name, metav1.DeleteOptions{}))
	ns, err := namespaces.Get(o.Context(), name, metav1.GetOptions{})
	must(o.T, err)
	ns.Spec.Finalizers = nil
	_, err = namespaces.Finalize(o.Context(), ns, metav1.UpdateOptions{})
	must(o.T, err)
}

// onboard returns tenants whose source and RoleBinding both have a finalizer.
func (o *offboarding) onboard(n int) (tenants []string) {
	o.Helper()
	for range n {
		tenants = append(tenants, o.tenant("source"))
		must(o.T, o.cluster.Label(o.Context(), tenants[len(tenants)-1], tenantLabel, o.in.id))
	}
	for _, namespace := range tenants {
		o.awaitHeld(namespace, "binding", "source")
	}
	return tenants
}

func (o *offboarding) awaitHeld(namespace string, want ...string) {
	o.Helper()
	eventually(o.T, func() (err error) {
		var held []string
		note := func(what string) func(metav1.Object, error) {
			return func(obj metav1.Object, getErr error) {
				if getErr == nil && len(obj.GetFinalizers()) > 0 {
					held = append(held, what)
				} else if !apierrors.IsNotFound(getErr) {
					err = errors.Join(err, getErr)
				}
			}
		}
		note("binding")(o.cluster.Client.RbacV1().RoleBindings(namespace).Get(o.Context(), o.in.account, metav1.GetOptions{}))
		note("source")(o.cluster.Client.CoreV1().ConfigMaps(namespace).Get(o.Context(), "source", metav1.GetOptions{}))
		return errors.Join(err, differ("finalizers in "+namespace, want, held))
	})
}

// awaitRecords takes each as "namespace state".
func (o *offboarding) awaitRecords(want ...string) {
	o.Helper()
	eventually(o.T, func() error {
		list, err := o.in.records(o.Context())
		must(o.T, err)
		var got []string
		for _, record := range list.Items {
			got = append(got, strings.Trim(record.Data["key"], `"`)+" "+record.Data["state"])
		}
		return differ("records", slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))
	})
}

func (o *offboarding) awaitEvent(namespace, reason string) {
	o.Helper()
	eventually(o.T, func() error {
		list, err := o.cluster.Client.CoreV1().Events(metav1.NamespaceDefault).List(o.Context(),
			metav1.ListOptions{FieldSelector: "involvedObject.name=" + namespace + ",reason=" + reason})
		must(o.T, err)
		return differ("has an Event "+reason, true, len(list.Items) > 0)
	})
}

func TestFiftyTenantsThatHoldFinalizersAreDeletedAndNoneWedges(t *testing.T) {
	cluster, err := testcluster.Start()
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Stop()) })
	o := startOffboarding(t, cluster)
	for _, mayBeReal := range []bool{true, false} {
		ctx, cancel := context.WithCancel(t.Context())
		isReal, wait, err := cluster.RunNamespaceController(ctx, mayBeReal)
		must(t, err)
		t.Cleanup(wait)
		t.Log("the namespace controller is kube-controller-manager's:", isReal)
		tenants := o.onboard(50)
		for _, namespace := range tenants {
			must(t, cluster.Client.CoreV1().Namespaces().Delete(ctx, namespace, metav1.DeleteOptions{}))
		}
		for _, namespace := range tenants {
			eventually(t, func() error {
				found, err := cluster.Client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
				if apierrors.IsNotFound(err) {
					return nil
				}
				return errors.Join(err, fmt.Errorf("%s is still there: %v", namespace, found.Status.Conditions))
			})
		}
		o.awaitRecords()
		cancel()
		if wait(); !isReal {
			break
		}
	}
	must(t, o.Stop(syscall.SIGTERM))
}

func TestOperatorDrainsAnUnlabelledTenantAndYieldsToARevocation(t *testing.T) {
	t.Parallel()
	ctx, o := t.Context(), startOffboarding(t, shared)
	tenants := o.onboard(3)
	unlabelled, revoked, stays := tenants[0], tenants[1], tenants[2]
	o.awaitEvent(stays, "Served")

	must(t, shared.Unlabel(ctx, unlabelled, tenantLabel))
	o.awaitHeld(unlabelled)
	o.awaitEvent(unlabelled, "Draining")
	must(t, o.mirrors(unlabelled, "source-mirror=first"))

	must(t, shared.Client.RbacV1().RoleBindings(revoked).Delete(ctx, o.in.account, metav1.DeleteOptions{}))
	o.awaitHeld(revoked, "source")

	unbound := newNamespace(t)
	must(t, shared.Label(ctx, unbound, tenantLabel, o.in.id))
	o.awaitEvent(unbound, "Failed")
	must(t, shared.Unlabel(ctx, unbound, tenantLabel)) // it was never served, so it needs no drain
	_, err := o.Await(ctx, "departed namespace="+unbound+" reason=deselected")
	must(t, err)
	o.awaitRecords(revoked+" serving", stays+" serving")

	must(t, o.Stop(syscall.SIGTERM))
	o.awaitHeld(stays, "binding", "source")
	o.awaitRecords(revoked+" serving", stays+" serving")
}

func TestOperatorFinishesDeparturesAfterItWasKilled(t *testing.T) {
	t.Parallel()
	ctx, o := t.Context(), startOffboarding(t, shared)
	tenants := o.onboard(4)
	halfway, unlabelled, deleted, stays := tenants[0], tenants[1], tenants[2], tenants[3]
	setSubjects := func(subjects []rbacv1.Subject) {
		bindings := shared.Client.RbacV1().RoleBindings(halfway)
		binding, err := bindings.Get(ctx, o.in.account, metav1.GetOptions{})
		must(t, err)
		binding.Subjects = subjects
		_, err = bindings.Update(ctx, binding, metav1.UpdateOptions{})
		must(t, err)
	}
	// With only the rights to read, its drain cannot finish.
	account, err := shared.Account(ctx, o.in.namespace, o.in.account)
	must(t, err)
	_, err = account.Grant(ctx, halfway, testcluster.ListWatch("", "configmaps"))
	must(t, err)
	setSubjects(nil)
	o.write(halfway, "source", "second")
	_, err = o.Await(ctx, "cannot update resource")
	must(t, errors.Join(err, shared.Unlabel(ctx, halfway, tenantLabel)))
	o.awaitRecords(halfway+" draining", unlabelled+" serving", deleted+" serving", stays+" serving")
	_ = o.Stop(syscall.SIGKILL) // its exit status is the signal

	setSubjects([]rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: o.in.namespace, Name: o.in.account}})
	must(t, shared.Unlabel(ctx, unlabelled, tenantLabel))
	o.deleteByForce(deleted)

	o.restart()
	o.awaitRecords(stays + " serving")
	o.awaitHeld(halfway)
	o.awaitHeld(unlabelled)
	o.awaitHeld(stays, "binding", "source")
	for namespace, reason := range map[string]string{halfway: "deselected", unlabelled: "deselected", deleted: "deleted"} {
		_, err := o.Await(ctx, "departed namespace="+namespace+" reason="+reason)
		must(t, err)
	}
	for _, request := range o.proxy.Requests() {
		if request.Namespace == stays && request.Method != "GET" {
			t.Errorf("a tenant that stayed got %s %s", request.Method, request.Path)
		}
	}
}
