package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/adapters/controllerruntime/tenanttest"
	"github.com/tenure/tenure/e2e/internal/testcluster"
)

func TestManifestsCombineUnderAnOverlay(t *testing.T) {
	t.Parallel()
	for replicas, flag := range map[string]string{"shards": "-shards=16", "leader-election": "-leader-elect"} {
		id := shared.Name("overlay")
		in := install(t, shared, id, replicas, "cluster-wide", "holder", "finalizers", "records")
		namespace, account := id+"-system", id+"-tenure-operator"
		for _, want := range []string{
			flag, "-cluster-wide", "-hold-binding=" + account,
			"-lease-namespace=" + namespace, "-state-namespace=" + namespace,
		} {
			if !slices.Contains(in.args(), want) {
				t.Errorf("the flags %q lack %s", in.args(), want)
			}
		}
		for _, binding := range built[rbacv1.RoleBinding](t, in.objects, "RoleBinding", "ClusterRoleBinding") {
			must(t, differ("subjects of "+binding.Name,
				[]rbacv1.Subject{{Kind: "ServiceAccount", Namespace: namespace, Name: account}}, binding.Subjects))
			must(t, differ("role of "+binding.Name, binding.Name, binding.RoleRef.Name))
		}
		rbac := shared.Client.RbacV1()
		_, roleErr := rbac.Roles(metav1.NamespaceDefault).Get(t.Context(), account+"-events", metav1.GetOptions{})
		_, bindingErr := rbac.RoleBindings(metav1.NamespaceDefault).Get(t.Context(), account+"-events", metav1.GetOptions{})
		must(t, errors.Join(roleErr, bindingErr))

		// The server takes any Deployment, and applies the namespace's security level only to its pods.
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "operator"}, Spec: in.pod}
		_, err := shared.Client.CoreV1().Pods(namespace).
			Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		must(t, err)
	}
}

// Finalizers would outlast the rights that remove them, and keep the namespace for ever.
func TestRecordsAloneKeepNoNamespaceFromBeingDeleted(t *testing.T) {
	t.Parallel()
	a := startAudit(t, shared, "records")
	ns := a.servedTenant()
	tenanttest.New(t, shared.Admin).Delete(t, ns)
	awaitOutput(t, a.Process, "departed namespace="+ns+" reason=(?i:deleted)")
}

// Each subtest takes the operator through all that some roles are for. A right that is missing shows
// as a refusal, and one too many as a right that no request has used.
func TestManifestsGrantEnoughAndNoMore(t *testing.T) {
	t.Parallel()
	// This plugin is what asks for the right to update configmaps/finalizers.
	cluster := startCluster(t, "OwnerReferencesPermissionEnforcement")
	admin := tenanttest.New(t, cluster.Admin)

	var subtests sync.WaitGroup
	defer subtests.Wait()
	concurrently(t, &subtests, "base records holder shards", func(t *testing.T) {
		a := startAudit(t, cluster, "records", "holder", "shards")
		deleted, resumed, returns := a.servedTenant(), a.servedTenant(), a.servedTenant()
		a.write(deleted, "source", "second")
		eventually(t, func() error { return a.mirrors(deleted, "source-mirror=second") })
		a.deleteSource(deleted)
		a.write(deleted, "other", "first")
		eventually(t, func() error { return a.mirrors(deleted, "other-mirror=first") })
		admin.Delete(t, deleted)

		// A new process gets a record before it resumes its drain.
		must(t, a.Stop(syscall.SIGTERM))
		a.earlier = a.proxy.Requests()
		admin.Deselect(t, resumed, tenantLabel)
		a.markAsDraining(resumed)
		a.operatorRun = startOperator(t, a.in)

		// A tenant that is served a second time has its Event patched.
		a.awaitUse("watch configmaps", returns)
		reselect := admin.Deselect(t, returns, tenantLabel)
		awaitOutput(t, a.Process, "departed namespace="+resumed)
		awaitOutput(t, a.Process, "departed namespace="+returns)
		reselect()
		a.awaitUse("patch events", metav1.NamespaceDefault)

		// A drain tries a patch before an update, and the holder looks for a Role of the binding's name.
		a.finish([]string{"", "-tenant", "-events", "-records", "-holder", "-shards"}, "patch configmaps", "list roles")
	})

	concurrently(t, &subtests, "cluster-wide leader-election", func(t *testing.T) {
		a := startAudit(t, cluster, "cluster-wide", "leader-election")
		a.servedTenant()
		a.awaitUse("create events", a.in.namespace)
		a.finish([]string{"-cluster-wide", "-leader-election"})
	})

	concurrently(t, &subtests, "finalizers", func(t *testing.T) {
		a := startAudit(t, cluster, "records", "finalizers")
		ns := a.servedTenant()
		must(t, a.Stop(syscall.SIGTERM))
		must(t, cluster.Client.RbacV1().RoleBindings(ns).Delete(t.Context(), a.in.account, metav1.DeleteOptions{}))

		// Only what a process does without the tenant's binding counts.
		a.operatorRun = startOperator(t, a.in)
		a.deleteSource(ns)
		a.awaitUse("watch configmaps", ns)
		admin.Delete(t, ns)
		a.finish([]string{"-finalizers"})
	})
}

// An audit compares the requests of an installation's processes with its rights.
type audit struct {
	*operatorRun
	earlier []testcluster.Request // of a process that has ended
}

func startAudit(t *testing.T, cluster *testcluster.Cluster, components ...string) *audit {
	t.Helper()
	return &audit{operatorRun: startOperator(t, install(t, cluster, cluster.Name("audit"), components...))}
}

// markAsDraining leaves a tenant's record as a process does that dies during the drain.
func (a *audit) markAsDraining(namespace string) {
	a.Helper()
	records, err := a.in.records(a.Context())
	must(a.T, err)
	i := slices.IndexFunc(records.Items, func(record corev1.ConfigMap) bool { return stayOf(&record).name == namespace })
	must(a.T, differ(namespace+" has a record", true, i >= 0))
	record := &records.Items[i]
	record.Data["state"] = "draining"
	record.Data["since"] = time.Now().Format(time.RFC3339)
	delete(record.Data, "neverServed")
	delete(record.Data, "predatesRecords")
	_, err = a.cluster.Client.CoreV1().ConfigMaps(a.in.namespace).Update(a.Context(), record, metav1.UpdateOptions{})
	must(a.T, err)
}

func (a *audit) servedTenant() string {
	a.Helper()
	namespace := a.tenant("source")
	must(a.T, a.cluster.Label(a.Context(), namespace, tenantLabel, a.in.id))
	eventually(a.T, func() error { return a.mirrors(namespace, "source-mirror=first") })
	return namespace
}

// deleteSource waits until the operator has deleted the mirror, and has let the source go.
func (a *audit) deleteSource(namespace string) {
	a.Helper()
	configMaps := a.cluster.Client.CoreV1().ConfigMaps(namespace)
	must(a.T, configMaps.Delete(a.Context(), "source", metav1.DeleteOptions{}))
	eventually(a.T, func() error {
		_, err := configMaps.Get(a.Context(), "source", metav1.GetOptions{})
		return errors.Join(differ("the source is gone", true, apierrors.IsNotFound(err)), a.mirrors(namespace))
	})
}

// awaitUse waits until the server has allowed the running process a request, such as "list pods".
func (a *audit) awaitUse(right, namespace string) {
	a.Helper()
	eventually(a.T, func() error {
		isUsed := slices.ContainsFunc(a.proxy.Requests(), func(r testcluster.Request) bool {
			return isAllowed(r) && rightOf(r) == right && r.Namespace == namespace
		})
		return differ(fmt.Sprintf("%s is used in %s", right, namespace), true, isUsed)
	})
}

// finish stops the operator. Each right in the roles with the given suffixes must have been used,
// and the server may have refused only the requests that the operator does without.
func (a *audit) finish(suffixes []string, dispensable ...string) {
	a.Helper()
	must(a.T, a.Stop(syscall.SIGTERM))
	requests := append(a.earlier, a.proxy.Requests()...)
	roles := map[string]rbacv1.Role{}
	for _, role := range built[rbacv1.Role](a.T, a.in.objects, "Role", "ClusterRole") {
		roles[strings.TrimPrefix(role.Name, a.in.account)] = role
	}
	for _, suffix := range suffixes {
		role, found := roles[suffix]
		must(a.T, differ("there is a role "+a.in.account+suffix, true, found))
		must(a.T, differ("unused rights of "+role.Name, nil, a.unusedRights(role, requests)))
	}
	refused := slices.DeleteFunc(a.refusedRights(requests), func(right string) bool {
		return slices.Contains(dispensable, right)
	})
	must(a.T, differ("refused requests", nil, refused))
}

// place returns the namespace of the Role that must allow a request. That is "" for the whole cluster and for
// any tenant, where the rights come from ClusterRoles.
func (a *audit) place(r testcluster.Request) string {
	if r.Namespace == a.in.namespace || r.Namespace == metav1.NamespaceDefault {
		return r.Namespace
	}
	return ""
}

func (a *audit) unusedRights(role rbacv1.Role, requests []testcluster.Request) (unused []string) {
	// The admission plugin checks this right, so no request shows it.
	used := map[string]bool{"update configmaps/finalizers": true}
	for _, r := range requests {
		if isAllowed(r) && a.place(r) == role.Namespace {
			used[rightOf(r)] = true
		}
	}
	for _, rule := range role.Rules {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				right := verb + " " + resource
				if !used[right] {
					unused = append(unused, right)
				}
			}
		}
	}
	return unused
}

// refusedRights returns the rights that the server has refused. It leaves out those that it has also allowed,
// because the authorizer lags behind a new binding, and a tenant that has been deleted grants nothing.
func (a *audit) refusedRights(requests []testcluster.Request) []string {
	type use struct{ right, place string }
	refused := map[use]string{}
	for _, r := range requests {
		if r.Status == http.StatusForbidden {
			refused[use{rightOf(r), a.place(r)}] = rightOf(r)
		}
	}
	for _, r := range requests {
		if isAllowed(r) {
			delete(refused, use{rightOf(r), a.place(r)})
		}
	}
	return slices.Sorted(maps.Values(refused))
}

func isAllowed(r testcluster.Request) bool { return r.Status != 0 && r.Status != http.StatusForbidden }

// rightOf returns the verb and the resource that a request needs, such as "list pods".
func rightOf(r testcluster.Request) string {
	_, path, _ := strings.Cut(r.Path, "/v1/")
	path = strings.TrimPrefix(path, "namespaces/"+r.Namespace+"/")
	resource, _, hasName := strings.Cut(path, "/")
	verb := map[string]string{
		http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update",
		http.MethodPatch: "patch", http.MethodDelete: "delete",
	}[r.Method]
	switch {
	case r.Watch:
		verb = "watch"
	case verb == "get" && !hasName:
		verb = "list"
	}
	return verb + " " + resource
}
