package e2e

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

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

// prepareOffboarding installs the operator, and starts no process.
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

// awaitHeld waits until exactly these of a tenant's objects have a finalizer: "binding" and "source".
func (o *offboarding) awaitHeld(namespace string, want ...string) {
	o.Helper()
	eventually(o.T, func() error {
		ctx, admin := o.Context(), o.cluster.Client
		binding, bindingErr := admin.RbacV1().RoleBindings(namespace).Get(ctx, o.in.account, metav1.GetOptions{})
		source, sourceErr := admin.CoreV1().ConfigMaps(namespace).Get(ctx, "source", metav1.GetOptions{})
		if err := errors.Join(client.IgnoreNotFound(bindingErr), client.IgnoreNotFound(sourceErr)); err != nil {
			return err
		}
		var held []string
		if bindingErr == nil && len(binding.Finalizers) > 0 {
			held = append(held, "binding")
		}
		if sourceErr == nil && len(source.Finalizers) > 0 {
			held = append(held, "source")
		}
		return differ("finalizers in "+namespace, want, held)
	})
}

// awaitRecords waits until there are exactly these records, each given as "namespace state".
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
	t.Parallel()
	cluster := startCluster(t)
	o := startOffboarding(t, cluster)
	deleteFifty := func() {
		t.Helper()
		tenants := o.onboard(50)
		for _, namespace := range tenants {
			must(t, cluster.Client.CoreV1().Namespaces().Delete(t.Context(), namespace, metav1.DeleteOptions{}))
		}
		for _, namespace := range tenants {
			awaitNamespaceGone(t, cluster, namespace)
		}
		o.awaitRecords()
	}

	isReal, stopController := startNamespaceController(t, cluster)
	deleteFifty()
	if isReal {
		// The stand-in always deletes the rights first, which is the worst order.
		stopController()
		t.Cleanup(cluster.RunNamespaceStandIn(t.Context()))
		deleteFifty()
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
	// This tenant was never served, so it needs no drain.
	must(t, shared.Unlabel(ctx, unbound, tenantLabel))
	awaitOutput(t, o.Process, "departed namespace="+unbound+" reason=deselected")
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
	grantRule(t, account, halfway, testcluster.ListWatch("", "configmaps"))
	setSubjects(nil)
	o.write(halfway, "source", "second")
	awaitOutput(t, o.Process, "cannot update resource")
	must(t, shared.Unlabel(ctx, halfway, tenantLabel))
	o.awaitRecords(halfway+" draining", unlabelled+" serving", deleted+" serving", stays+" serving")
	// The exit status of a killed process says only that it was killed.
	_ = o.Stop(syscall.SIGKILL)

	setSubjects(account.Subjects())
	must(t, shared.Unlabel(ctx, unlabelled, tenantLabel))
	must(t, shared.ForceDeleteNamespace(ctx, deleted))

	o.restart()
	o.awaitRecords(stays + " serving")
	o.awaitHeld(halfway)
	o.awaitHeld(unlabelled)
	o.awaitHeld(stays, "binding", "source")
	for namespace, reason := range map[string]string{halfway: "deselected", unlabelled: "deselected", deleted: "deleted"} {
		awaitOutput(t, o.Process, "departed namespace="+namespace+" reason="+reason)
	}
	for _, request := range o.proxy.Requests() {
		if request.Namespace == stays && request.Method != "GET" {
			t.Errorf("a tenant that stayed got %s %s", request.Method, request.Path)
		}
	}
}
