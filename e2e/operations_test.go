package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

// These tests take the steps of docs/operations.md: the series behind an alert, and then the page.

// startWithPage returns the address of the operator's metrics server.
func (o *offboarding) startWithPage(args ...string) string {
	o.Helper()
	o.startFrom(operatorExample, append(args, "-metrics", "127.0.0.1:0", "-show-tenants")...)
	eventually(o.T, func() error { return differ("number of ports", 1, len(listeningPorts(o.T, o.Process))) })
	return fmt.Sprint("http://127.0.0.1:", listeningPorts(o.T, o.Process)[0])
}

func TestOnCallFindsATenantThatIsForbiddenTooLargeOrStuckInItsDrain(t *testing.T) {
	t.Parallel()
	ctx, o := t.Context(), prepareOffboarding(t, shared)
	server := o.startWithPage("-max-bytes-per-tenant", "256Ki")
	tenants := o.onboard(2)
	large, stuck, forbidden := tenants[0], tenants[1], shared.Name("tenant")
	awaitPage(t, server+"/metrics", `tenure_cached_bytes [1-9]`, `tenure_failing_departures 0`)

	_, err := shared.CreateNamespace(ctx, forbidden, map[string]string{tenantLabel: o.in.id})
	must(t, err)
	o.write(large, "big", strings.Repeat("x", 512<<10))
	awaitPage(t, server+"/metrics", `tenure_keys{phase="Failed"} 2`)
	awaitPage(t, server+"/tenants?phase=Failed", `"matched":2`, `cannot list resource[^{]*`+forbidden,
		`"key":"`+large+`[^{]*MaxBytesPerKey; configmaps`)
	o.awaitEvent(forbidden, "Failed")
	o.awaitEvent(large, "Failed")

	bindings := shared.Client.RbacV1().RoleBindings(stuck)
	must(t, bindings.Delete(ctx, o.in.account, metav1.DeleteOptions{}))
	o.awaitHeld(stuck, "source")
	must(t, shared.Unlabel(ctx, stuck, tenantLabel))
	awaitPage(t, server+"/metrics", `tenure_draining_keys 1`, `tenure_failing_departures 1`,
		`tenure_longest_drain_seconds (0\.|[1-9])`)
	awaitPage(t, server+"/tenants?mark=departureFails", `"matched":1`, `"key":"`+stuck+`[^{]*drain: [^{]*forbidden`)
	o.awaitEvent(stuck, "DrainStuck")

	must(t, o.in.grant(ctx, stuck))
	awaitPage(t, server+"/metrics", `tenure_draining_keys 0`, `tenure_failing_departures 0`)
}

func TestOnCallFindsWhyDeparturesAreHeld(t *testing.T) {
	t.Parallel()
	o := startOffboarding(t, shared)
	tenants := o.onboard(5)
	must(t, o.Stop(syscall.SIGTERM))

	server := o.startWithPage("-selector", "example.com/typo=true")
	awaitPage(t, server+"/metrics", `tenure_held_departures 5`, `tenure_incomplete_lists 1`, `tenure_unhealthy_sources 0`)
	awaitPage(t, server+"/tenants?mark=held", `"matched":5`,
		`"heldError":"[^"]*mistake in the selector[^"]*kubectl annotate`, `"name":"namespaces example.com/typo=true"`)
	o.awaitEvent(tenants[0], "Held")
	awaitOutput(t, o.Process, `source selects no key.*example.com/typo=true`)
	awaitOutput(t, o.Process, `departure is held.*key=`+tenants[4]+` .*kubectl annotate`)
}

func TestOnCallFindsADeadClusterAmongTwenty(t *testing.T) {
	t.Parallel()
	must(t, shared.ApplyFile(t.Context(), "", multiclusterDeploy+"hub.yaml"))
	r := &multiclusterRun{T: t, id: shared.Name("program"), fleet: shared.Name("fleet")}
	var proxies []*testcluster.Proxy
	for i := range 20 {
		proxies = append(proxies, r.join(fmt.Sprint(r.fleet, "-", i), shared, nil))
	}
	r.start("-clusters", "example.com/cluster="+r.fleet, "-status", "127.0.0.1:0")
	r.await(`msg=ready\n`)
	r.awaitPage("/metrics", "tenure_clusters 20\n")
	r.awaitPage("/metrics", "tenure_unhealthy_clusters 0\n")

	must(t, proxies[13].Set(testcluster.Refuse))
	dead := hubNamespace + "/" + r.fleet + "-13"
	r.awaitPage("/metrics", "tenure_unhealthy_clusters 1\n")
	r.awaitPage("/status", `"unhealthySources":1,"sources":[{"name":"`+dead+`"`)
	r.awaitPage("/status", "connection refused")
	r.await(`source is in trouble.*connection refused.*source=` + dead)
}
