package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/lifecycle"
)

const (
	holderFinalizer = "example.com/rights"
	workFinalizer   = "example.com/work"
	dropFinalizers  = `{"metadata":{"finalizers":null}}`
)

// A holderProgram has a rights.Holder on a plain Lifecycle. Its binding and its Role are named
// by its id, and let it remove its finalizer from the ConfigMap "work".
type holderProgram struct {
	*fixture
	// isBusy keeps Finished from doing its work.
	isBusy atomic.Bool
}

func newHolderProgram(t *testing.T, cluster *testcluster.Cluster) *holderProgram {
	t.Helper()
	p := &holderProgram{fixture: newFixture(t, cluster, lifecycle.Options{})}
	p.grantHolder(metav1.NamespaceAll)
	return p
}

// grantHolder grants what the manual asks for.
func (p *holderProgram) grantHolder(namespace string) {
	p.Helper()
	grantRule(p.T, p.account, namespace, rbacv1.PolicyRule{
		APIGroups: []string{rbacv1.GroupName}, Resources: []string{"rolebindings", "roles"},
		ResourceNames: []string{p.id}, Verbs: []string{"list", "watch", "patch"},
	})
}

// start begins a new process, which remembers nothing of the last.
func (p *holderProgram) start() {
	p.Helper()
	client, err := dynamic.NewForConfig(p.config)
	must(p.T, err)
	holder, err := rights.New(client, rights.Options{Binding: p.id, Finalizer: holderFinalizer, Finished: p.finish})
	must(p.T, err)
	p.fixture = &fixture{
		T: p.T, cluster: p.cluster, account: p.account, proxy: p.proxy, config: p.config, client: p.client, id: p.id,
		lc: lifecycle.New[string](lifecycle.Options{}),
	}
	must(p.T, p.lc.Register("rights", holder))
	p.run()
}

// finish is the Holder's Options.Finished.
func (p *holderProgram) finish(ctx context.Context, namespace string) error {
	if p.isBusy.Load() {
		return errors.New("the program is busy")
	}
	_, err := p.client.CoreV1().ConfigMaps(namespace).
		Patch(ctx, "work", types.MergePatchType, []byte(dropFinalizers), metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (p *holderProgram) createRole(namespace string) error {
	_, err := p.cluster.Client.RbacV1().Roles(namespace).Create(p.Context(), &rbacv1.Role{
		ObjectMeta: metav1.ObjectMeta{Name: p.id},
		Rules:      []rbacv1.PolicyRule{testcluster.Rule("", "configmaps", "patch")},
	}, metav1.CreateOptions{})
	return err
}

func (p *holderProgram) createBinding(namespace string) error {
	_, err := p.cluster.Client.RbacV1().RoleBindings(namespace).Create(p.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: p.id},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: p.id},
		Subjects:   p.account.Subjects(),
	}, metav1.CreateOptions{})
	return err
}

// newTenant returns a labelled namespace with the binding and the Role.
func (p *holderProgram) newTenant() (string, error) {
	name := p.cluster.Name("tenant")
	_, err := p.cluster.CreateNamespace(p.Context(), name, map[string]string{tenantLabel: p.id})
	return name, errors.Join(err, p.createRole(name), p.createBinding(name))
}

// heldTenant returns a new tenant once the running process holds it.
func (p *holderProgram) heldTenant() string {
	p.Helper()
	name, err := p.newTenant()
	must(p.T, err)
	p.awaitRights(name, "rolebindings held", "roles held")
	return name
}

func (p *holderProgram) addWork(namespace string) {
	p.Helper()
	work := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "work", Finalizers: []string{workFinalizer}}}
	_, err := p.cluster.Client.CoreV1().ConfigMaps(namespace).Create(p.Context(), work, metav1.CreateOptions{})
	must(p.T, err)
}

func (p *holderProgram) objects(namespace, resource string) dynamic.ResourceInterface {
	return p.cluster.Dynamic.Resource(rbacv1.SchemeGroupVersion.WithResource(resource)).Namespace(namespace)
}

func (p *holderProgram) patchRights(namespace, resource, patch string) {
	p.Helper()
	_, err := p.objects(namespace, resource).Patch(p.Context(), p.id, types.MergePatchType, []byte(patch),
		metav1.PatchOptions{})
	must(p.T, err)
}

func (p *holderProgram) deleteRights(namespace string, resources ...string) {
	p.Helper()
	for _, resource := range resources {
		err := p.objects(namespace, resource).Delete(p.Context(), p.id, metav1.DeleteOptions{})
		if !apierrors.IsNotFound(err) {
			must(p.T, err)
		}
	}
}

// terminate deletes a namespace, and then the rights in it, as the namespace controller would.
func (p *holderProgram) terminate(namespace string) {
	p.Helper()
	must(p.T, p.cluster.Client.CoreV1().Namespaces().Delete(p.Context(), namespace, metav1.DeleteOptions{}))
	p.deleteRights(namespace, "roles", "rolebindings")
}

// awaitRights waits until exactly these of the binding and the Role exist. Each is given as its resource,
// followed by " held" if it has the finalizer.
func (p *holderProgram) awaitRights(namespace string, want ...string) {
	p.Helper()
	eventually(p.T, func() error {
		var got []string
		for _, resource := range []string{"rolebindings", "roles"} {
			obj, err := p.objects(namespace, resource).Get(p.Context(), p.id, metav1.GetOptions{})
			switch {
			case apierrors.IsNotFound(err):
				continue
			case err != nil:
				return err
			case slices.Contains(obj.GetFinalizers(), holderFinalizer):
				got = append(got, resource+" held")
			default:
				got = append(got, resource)
			}
		}
		return differ("rights in "+namespace, want, got)
	})
}

// awaitAccess waits until the authorizer's cache has caught up with a change to the rights.
func (p *holderProgram) awaitAccess(namespace string, allowed bool) {
	p.Helper()
	eventually(p.T, func() error {
		_, err := p.client.CoreV1().ConfigMaps(namespace).
			Patch(p.Context(), "absent", types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
		return differ("access", allowed, !apierrors.IsForbidden(err))
	})
}

func (p *holderProgram) workIsLeft(namespace string) bool {
	p.Helper()
	work, err := p.cluster.Client.CoreV1().ConfigMaps(namespace).Get(p.Context(), "work", metav1.GetOptions{})
	must(p.T, err)
	return len(work.Finalizers) > 0
}

// stampBindings has a webhook number each edit of a RoleBinding in the program's tenants.
func (p *holderProgram) stampBindings() {
	p.Helper()
	var edits atomic.Int64
	stamp := admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
		var binding unstructured.Unstructured
		err := json.Unmarshal(req.Object.Raw, &binding)
		binding.SetAnnotations(map[string]string{"example.com/edit": strconv.FormatInt(edits.Add(1), 10)})
		stamped, encodeErr := json.Marshal(&binding)
		if err := errors.Join(err, encodeErr); err != nil {
			return admission.Denied(err.Error())
		}
		return admission.PatchResponseFromRaw(req.Object.Raw, stamped)
	})
	config := &admissionregistrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: p.id},
		Webhooks: []admissionregistrationv1.MutatingWebhook{{
			Name:                    "stamp.example.com",
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             new(admissionregistrationv1.SideEffectClassNone),
			ClientConfig:            serveWebhook(p.T, &admission.Webhook{Handler: stamp}),
			NamespaceSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{tenantLabel: p.id}},
			Rules:                   webhookRules(admissionregistrationv1.Update, rbacv1.GroupName, "rolebindings"),
		}},
	}
	webhooks := p.cluster.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	_, err := webhooks.Create(p.Context(), config, metav1.CreateOptions{})
	must(p.T, err)
	probe, err := p.newTenant()
	must(p.T, err)
	eventually(p.T, func() error {
		p.patchRights(probe, "rolebindings", "{}")
		return differ("the webhook is called", true, edits.Load() > 0)
	})
}

func TestHolderLetsGoOfRightsThatAreOfNoUse(t *testing.T) {
	t.Parallel()
	p := newHolderProgram(t, shared)
	p.start()

	typo := p.heldTenant()
	p.patchRights(typo, "roles", `{"rules":[{"apiGroups":[""],"resources":["confgmaps"],"verbs":["patch"]}]}`)
	p.awaitAccess(typo, false)
	p.terminate(typo)
	p.awaitRights(typo)

	p.isBusy.Store(true)
	emptied := p.heldTenant()
	p.patchRights(emptied, "rolebindings", `{"subjects":null}`)
	p.terminate(emptied)
	p.awaitRights(emptied)
}

func TestHolderReleasesBindingsThatAWebhookStamps(t *testing.T) {
	t.Parallel()
	p := newHolderProgram(t, shared)
	p.start()
	// Only a dry run can show that this one is stamped.
	heldBefore := p.heldTenant()
	p.stampBindings()

	for _, namespace := range []string{heldBefore, p.heldTenant()} {
		p.addWork(namespace)
		p.terminate(namespace)
		p.awaitRights(namespace)
		must(t, differ("work is left", false, p.workIsLeft(namespace)))
	}

	revoked := p.heldTenant()
	p.deleteRights(revoked, "roles")
	p.awaitRights(revoked, "rolebindings")
	p.awaitAccess(revoked, false)
	must(t, p.shutDown())
	p.start()
	p.await(revoked, lifecycle.Active)
	must(t, p.createRole(revoked))
	p.awaitRights(revoked, "rolebindings held", "roles held")
}

// The server lets nobody edit a binding to rights that they lack, unless only its finalizers change.
func TestHolderCannotReleaseAStampedBindingThatGrantsItNothing(t *testing.T) {
	t.Parallel()
	p := newHolderProgram(t, shared)
	p.stampBindings()
	p.start()
	namespace := p.heldTenant()
	p.patchRights(namespace, "rolebindings", `{"subjects":null}`)
	p.awaitAccess(namespace, false)
	p.terminate(namespace)
	eventually(t, func() error {
		status, _ := p.lc.Status(namespace)
		return differ("status has a 403", true, apierrors.IsForbidden(status.Err))
	})
	p.awaitRights(namespace, "rolebindings held", "roles held")

	p.patchRights(namespace, "rolebindings", dropFinalizers)
	p.awaitRights(namespace)
}

func TestHolderLetsGoAfterACrash(t *testing.T) {
	t.Parallel()
	cluster := startCluster(t)
	isReal, _ := startNamespaceController(t, cluster)
	p := newHolderProgram(t, cluster)
	p.start()
	deleted, busy, revoked, live := p.heldTenant(), p.heldTenant(), p.heldTenant(), p.heldTenant()
	p.addWork(busy)
	must(t, p.shutDown())
	for _, name := range []string{deleted, busy, revoked, live} {
		p.unlabel(name)
	}
	p.terminate(busy)
	p.terminate(deleted)
	p.deleteRights(revoked, "rolebindings")

	p.start()
	p.awaitRights(revoked, "roles")
	awaitNamespaceGone(t, cluster, deleted)
	p.awaitRights(live, "rolebindings held", "roles held")
	// The stand-in does not report what is left.
	if isReal {
		p.awaitRights(busy, "rolebindings held", "roles held")
		// The test plays a leader that this process cannot see.
		must(t, p.finish(t.Context(), busy))
		p.awaitRights(busy)
	}
	must(t, p.lc.Health().SourceErr)
	must(t, differ("cluster-wide watches, with that of namespaces", 3, p.proxy.OpenWatches("")))
}

// Neither namespace is a tenant and no binding is deleted, so only the cluster-wide watch can find the Roles.
func TestHolderReleasesARoleThatAnEarlierProcessLeftWithTheFinalizer(t *testing.T) {
	t.Parallel()
	p := &holderProgram{fixture: newFixture(t, shared, lifecycle.Options{})}
	newOrphan := func() string {
		namespace, err := p.newTenant()
		must(t, err)
		p.unlabel(namespace)
		p.patchRights(namespace, "roles", fmt.Sprintf(`{"metadata":{"finalizers":[%q]}}`, holderFinalizer))
		return namespace
	}
	deletedBefore, deletedAfter := newOrphan(), newOrphan()
	p.deleteRights(deletedBefore, "roles")

	p.start()
	eventually(t, func() error {
		isRefused := func(r testcluster.Request) bool {
			return r.Path == "/apis/rbac.authorization.k8s.io/v1/roles" && r.Status == http.StatusForbidden
		}
		return differ("the list of Roles has been refused", true, slices.ContainsFunc(p.proxy.Requests(), isRefused))
	})
	p.grantHolder(metav1.NamespaceAll)
	p.awaitRights(deletedBefore, "rolebindings")

	p.awaitRights(deletedAfter, "rolebindings", "roles held")
	p.deleteRights(deletedAfter, "roles")
	p.awaitRights(deletedAfter, "rolebindings")
	must(t, p.lc.Health().SourceErr)
}

func TestHolderWorksWithRightsInEachNamespaceOnly(t *testing.T) {
	t.Parallel()
	p := &holderProgram{fixture: newFixture(t, shared, lifecycle.Options{})}
	namespace, err := p.newTenant()
	must(t, err)
	p.grantHolder(namespace)
	p.start()
	p.awaitRights(namespace, "rolebindings held", "roles held")
	eventually(t, func() error {
		isElsewhere := func(r testcluster.Request) bool {
			return r.Path != "/apis/rbac.authorization.k8s.io/v1/rolebindings"
		}
		return differ("the refused list has been retried", true,
			len(slices.DeleteFunc(p.proxy.Requests(), isElsewhere)) > 1)
	})
	must(t, p.lc.Health().SourceErr)
	p.unlabel(namespace)
	p.awaitRights(namespace, "rolebindings", "roles")
}

// It is not parallel, because the gate admits more dials when a busy machine makes each one slow.
func TestHolderDialsAFewTimesAfterItsConnectionsAreCut(t *testing.T) {
	const n = 300
	p := newHolderProgram(t, shared)
	var creating errgroup.Group
	creating.SetLimit(8)
	var tenants sync.Map
	for range n {
		creating.Go(func() error {
			name, err := p.newTenant()
			tenants.Store(name, true)
			return err
		})
	}
	must(t, creating.Wait())
	awaitWatches := func() {
		t.Helper()
		for name := range tenants.Range {
			p.awaitWatches(name.(string), 2)
			p.await(name.(string), lifecycle.Active)
		}
	}
	p.start()
	awaitWatches()

	_, atBoot := p.proxy.Connections()
	must(t, p.proxy.Set(testcluster.Refuse))
	must(t, p.proxy.Set(testcluster.Pass))
	awaitWatches()
	_, inAll := p.proxy.Connections()
	t.Logf("%d dials at boot, and %d after the cut", atBoot, inAll-atBoot)
	if atBoot > 20 || inAll-atBoot > 20 {
		t.Error("want at most 20 each time")
	}
}

// kubectl auth reconcile does this to change a roleRef. The process is down, which stands for
// its being slower than kubectl.
func TestHolderLosesABindingThatIsCreatedAgainAtOnce(t *testing.T) {
	t.Parallel()
	p := newHolderProgram(t, shared)
	p.start()
	namespace := p.heldTenant()
	must(t, p.shutDown())
	p.deleteRights(namespace, "rolebindings")
	err := p.createBinding(namespace)
	must(t, differ(fmt.Sprint("the error is AlreadyExists: ", err), true, apierrors.IsAlreadyExists(err)))

	p.start()
	p.awaitRights(namespace, "roles")
	must(t, p.createBinding(namespace))
	p.awaitRights(namespace, "rolebindings held", "roles held")
}

// Helm deletes in this order, and the first step cannot be told from a revocation.
func TestHolderDoesNotKeepABindingThatIsDeletedBeforeItsNamespace(t *testing.T) {
	t.Parallel()
	p := newHolderProgram(t, shared)
	p.start()
	namespace := p.heldTenant()
	p.addWork(namespace)
	p.deleteRights(namespace, "rolebindings")
	p.awaitRights(namespace, "roles")
	p.terminate(namespace)
	p.awaitAccess(namespace, false)
	must(t, differ("work is left", true, p.workIsLeft(namespace)))
	err := p.createBinding(namespace)
	must(t, differ(fmt.Sprint("a new binding is refused: ", err), true,
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)))
}
