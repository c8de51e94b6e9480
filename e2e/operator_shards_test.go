package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"testing"
)

func TestOperatorReplicasShareTheTenantsThroughAJoinAndTwoDeaths(t *testing.T) {
	t.Parallel()
	in := install(t, shared, shared.Name("operator"), "shards")
	var replicas []*operatorRun
	join := func() {
		replicas = append(replicas, startOperator(t, in))
	}
	join()
	join()
	var tenants []string
	for range 30 {
		tenants = append(tenants, replicas[0].tenant("source"))
		must(t, shared.Label(t.Context(), tenants[len(tenants)-1], tenantLabel, in.id))
	}
	// A replica reconciles a tenant only while it watches it. A second look rules out
	// a handover between the first two.
	watchers := func(namespace string) (found []*operatorRun) {
		found = slices.Clone(replicas)
		for range 2 {
			found = slices.DeleteFunc(found, func(r *operatorRun) bool { return r.proxy.OpenWatches(namespace) == 0 })
		}
		if len(found) > 1 {
			t.Fatalf("%d replicas watch %s", len(found), namespace)
		}
		return found
	}
	edit := func(value string) {
		for _, namespace := range tenants {
			replicas[0].write(namespace, "source", value)
		}
	}
	settle := func(value string, live int) {
		t.Helper()
		eventually(t, func() error {
			busy := map[*operatorRun]bool{}
			for _, namespace := range tenants {
				found := watchers(namespace)
				if len(found) == 0 {
					return fmt.Errorf("no replica watches %s", namespace)
				}
				busy[found[0]] = true
				if err := replicas[0].mirrors(namespace, "source-mirror="+value); err != nil {
					return err
				}
			}
			return differ("busy replicas", live, len(busy))
		})
	}
	// step also checks that only a tenant's watcher has written to it.
	step := func(name string, live int, event func()) {
		t.Helper()
		event()
		edit(name + "-during")
		settle(name+"-during", live)
		before := map[*operatorRun]int{}
		for _, r := range replicas {
			before[r] = len(r.proxy.Requests())
		}
		edit(name + "-after")
		settle(name+"-after", live)
		for _, namespace := range tenants {
			var writers []int
			for i, r := range replicas {
				for _, request := range r.proxy.Requests()[before[r]:] {
					if request.Namespace == namespace && request.Method == http.MethodPut {
						writers = append(writers, i)
					}
				}
			}
			must(t, differ(fmt.Sprint("writers of ", namespace, " after ", name), 1, len(slices.Compact(writers))))
		}
	}
	step("boot", 2, func() {})
	step("join", 3, join)
	step("sigterm", 2, func() { must(t, replicas[0].Stop(syscall.SIGTERM)) })
	// The exit status of a killed process says only that it was killed.
	step("sigkill", 1, func() { _ = replicas[1].Stop(syscall.SIGKILL) })
	must(t, replicas[2].Stop(syscall.SIGTERM))
}
