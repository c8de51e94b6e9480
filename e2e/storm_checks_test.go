package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	mirrorFinalizer = "example.com/mirror"

	// mostCallsForACause allows for calls of Departed that are repeated, as when a process is
	// killed before it has erased the record.
	mostCallsForACause = 3
)

// checkSettled returns nil once the operator has caught up with the model.
func (s *storm) checkSettled(ctx context.Context) error {
	err := s.checkRecords(ctx)
	for _, tenant := range s.tenants {
		err = errors.Join(err, about(tenant.name, tenant.checkSettled(ctx)))
	}
	return err
}

// checkHistory finds the faults that no wait would repair: a crash, a lost mirror or a false departure.
func (s *storm) checkHistory() (err error) {
	for _, replica := range s.replicas {
		err = errors.Join(err, replica.checkProcesses())
	}
	for _, tenant := range s.tenants {
		err = errors.Join(err,
			about(tenant.name, tenant.checkMirrorsAreKept(s.t.Context())),
			about(tenant.name, tenant.checkDeparturesHaveCauses()))
	}
	if departures, calls := s.countDepartures(); calls.all() > 2*departures+mostCallsForACause {
		err = errors.Join(err, fmt.Errorf("Departed was called too often for %d departures: %v", departures, calls))
	}
	return err
}

func (s *storm) checkRecords(ctx context.Context) error {
	records, err := s.in.records(ctx)
	if err != nil {
		return err
	}
	var want, got []string
	for _, tenant := range s.tenants {
		if tenant.isLabelled {
			want = append(want, fmt.Sprintf("%s %s serving", tenant.name, tenant.uid))
		}
	}
	for _, record := range records.Items {
		stay := stayOf(&record)
		got = append(got, fmt.Sprintf("%s %s %s", stay.name, stay.namespace, record.Data["state"]))
	}
	slices.Sort(want)
	slices.Sort(got)
	return differ("records", want, got)
}

func (s *storm) countDepartures() (departures int, calls departedCalls) {
	calls = departedCalls{}
	for _, tenant := range s.tenants {
		ended, _ := s.records.stays(tenant.name)
		departures += len(ended)
		for reason, count := range tenant.departedCalls() {
			calls[reason] += count
		}
	}
	return departures, calls
}

func (s *storm) summary() string {
	departures, calls := s.countDepartures()
	return fmt.Sprintf("%d departures, and %d calls of Departed: %v", departures, calls.all(), calls)
}

func (n *stormTenant) checkSettled(ctx context.Context) error {
	err := errors.Join(n.checkWatches(), n.checkDeparturesAreReported())
	if !n.exists() {
		return errors.Join(err, n.checkIsGone(ctx))
	}
	isHeld := n.isLabelled && !n.storm.clusterWide
	return errors.Join(err, n.checkConfigMaps(ctx), n.checkRights(ctx, isHeld))
}

func (n *stormTenant) checkIsGone(ctx context.Context) error {
	_, err := n.storm.cluster.Client.CoreV1().Namespaces().Get(ctx, n.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	binding, bindingErr := n.binding(ctx)
	sources, _, listErr := n.configMaps(ctx)
	left := map[string][]string{}
	if binding != nil {
		left["RoleBinding"] = binding.Finalizers
	}
	for name, source := range sources {
		left[name] = source.Finalizers
	}
	return errors.Join(
		err,
		bindingErr,
		listErr,
		fmt.Errorf("the deleted namespace is still there, with the finalizers %v", left),
	)
}

func (n *stormTenant) checkWatches() (err error) {
	if n.isLabelled && !n.storm.clusterWide {
		return nil
	}
	for _, replica := range n.storm.replicas {
		err = errors.Join(err, differ("open watches of "+replica.name, 0, replica.proxy.OpenWatches(n.name)))
	}
	return err
}

// configMaps returns both the sources and the mirrors by the name of the source.
func (n *stormTenant) configMaps(ctx context.Context) (sources, mirrors map[string]corev1.ConfigMap, err error) {
	list, err := n.storm.cluster.Client.CoreV1().ConfigMaps(n.name).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	sources, mirrors = map[string]corev1.ConfigMap{}, map[string]corev1.ConfigMap{}
	for _, obj := range list.Items {
		if owner := metav1.GetControllerOf(&obj); owner != nil {
			mirrors[owner.Name] = obj
		} else {
			sources[obj.Name] = obj
		}
	}
	return sources, mirrors, nil
}

func (n *stormTenant) checkConfigMaps(ctx context.Context) error {
	sources, mirrors, err := n.configMaps(ctx)
	if err != nil {
		return err
	}
	want, got := map[string][]string{}, map[string][]string{}
	for name := range n.sources {
		want[name] = finalizersIf(n.isLabelled, mirrorFinalizer)
	}
	for name, source := range sources {
		got[name] = source.Finalizers
	}
	err = differ("sources and their finalizers", want, got)
	// The mirrors of a tenant that nobody serves may be outdated.
	if !n.isLabelled {
		return err
	}
	values := map[string]string{}
	for name, mirror := range mirrors {
		values[name] = mirror.Data["value"]
	}
	return errors.Join(err, differ("mirrors", n.sources, values))
}

// checkMirrorsAreKept compares UIDs, so it also finds a mirror that was deleted and made again.
// The example does that if a cache that is stopping or starting says that a source is not found.
func (n *stormTenant) checkMirrorsAreKept(ctx context.Context) error {
	_, mirrors, err := n.configMaps(ctx)
	if err != nil {
		return err
	}
	for name := range n.sources {
		seen, now := n.seenMirrors[name], mirrors[name].UID
		if seen != "" && seen != now {
			return fmt.Errorf("the mirror of %s was deleted, though its source was not", name)
		}
		n.seenMirrors[name] = now
	}
	return nil
}

// binding returns nil if the tenant has none.
func (n *stormTenant) binding(ctx context.Context) (*rbacv1.RoleBinding, error) {
	binding, err := n.storm.cluster.Client.RbacV1().RoleBindings(n.name).Get(ctx, n.storm.in.account, metav1.GetOptions{})
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return binding, nil
}

func (n *stormTenant) checkRights(ctx context.Context, isHeld bool) error {
	binding, err := n.binding(ctx)
	if binding == nil {
		return errors.Join(err, errors.New("there is no binding"))
	}
	return differ("the binding's finalizers", finalizersIf(isHeld, holderFinalizer), binding.Finalizers)
}

func (n *stormTenant) checkIsHeldOrHasLeft(ctx context.Context) error {
	if _, current := n.storm.records.stays(n.name); !n.isLabelled && len(current) == 0 {
		return nil
	}
	return n.checkRights(ctx, true)
}

func (n *stormTenant) checkRevocationIsOver(ctx context.Context) error {
	binding, err := n.binding(ctx)
	if binding != nil && binding.DeletionTimestamp != nil {
		return fmt.Errorf("the deleted binding is still there, with the finalizers %v", binding.Finalizers)
	}
	return err
}

func finalizersIf(isExpected bool, finalizer string) []string {
	if isExpected {
		return []string{finalizer}
	}
	return nil
}

// departedCalls counts calls of Departed by their reason.
type departedCalls map[string]int

func (c departedCalls) gone() int { return c["deleted"] + c["replaced"] }
func (c departedCalls) all() int  { return c["deselected"] + c.gone() }

func (n *stormTenant) departedCalls() departedCalls {
	calls := departedCalls{}
	for _, replica := range n.storm.replicas {
		replica.departures(n.name, calls)
	}
	return calls
}

// checkDeparturesHaveCauses finds calls of Departed that nothing in the tenant's history explains.
func (n *stormTenant) checkDeparturesHaveCauses() error {
	calls := n.departedCalls()
	isExplained := calls.all() <= mostCallsForACause*(n.unlabellings+n.deletions) &&
		calls.gone() <= mostCallsForACause*n.deletions &&
		calls["replaced"] <= mostCallsForACause*(n.creations-1)
	if isExplained {
		return nil
	}
	return fmt.Errorf("it was created %d times, unlabelled %d times and deleted %d times, "+
		"which does not explain the calls of Departed: %v",
		n.creations, n.unlabellings, n.deletions, calls)
}

// checkDeparturesAreReported checks that Departed was called for each stay that has ended.
func (n *stormTenant) checkDeparturesAreReported() error {
	ended, current := n.storm.records.stays(n.name)
	var want []types.UID
	if n.isLabelled {
		want = append(want, n.uid)
	}
	// Until this holds, the test's watch may lack some of the stays.
	if err := differ("recorded namespaces", want, current); err != nil {
		return err
	}
	// A namespace that lost its label first may have departed as deselected.
	deleted := 0
	for _, uid := range n.deletedAsTenants {
		if slices.Contains(ended, uid) {
			deleted++
		}
	}
	if calls := n.departedCalls(); calls.all() < len(ended) || calls.gone() < deleted {
		return fmt.Errorf("it left %d times, at least %d of them by deletion, but the calls of Departed are %v",
			len(ended), deleted, calls)
	}
	return nil
}
