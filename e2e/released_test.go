//go:build released

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"
)

// hack/released.sh runs this, with TENURE_RELEASE set to a copy of the latest release.
func TestTheReleasedOperatorRunsBesideThisOneAndAfterIt(t *testing.T) {
	if os.Getenv("TENURE_RELEASE") == "" {
		t.Fatal("run this with make test-released")
	}
	released := filepath.Join(os.Getenv("TENURE_RELEASE"), operatorExample)
	ctx, o := t.Context(), prepareOffboarding(t, shared, "shards")
	start := func(folder string) *operatorRun { return o.startFrom(folder, "-shards", "4") }

	var serving, want []string
	// leave unlabels one tenant of a replica and deletes another, and waits for both.
	leave := func(holder *operatorRun) {
		t.Helper()
		var own []string
		eventually(t, func() error {
			own = slices.DeleteFunc(slices.Clone(serving), func(ns string) bool {
				return holder.proxy.OpenWatches(ns) == 0
			})
			return differ("the replica has two tenants", true, len(own) >= 2)
		})
		must(t, shared.Unlabel(ctx, own[0], tenantLabel))
		must(t, shared.ForceDeleteNamespace(ctx, own[1]))
		want = append(want, own[0]+" reason=deselected", own[1]+" reason=deleted")
		serving = slices.DeleteFunc(serving, func(ns string) bool { return slices.Contains(own[:2], ns) })
		var records []string
		for _, ns := range serving {
			records = append(records, ns+" serving")
		}
		o.awaitRecords(records...)
		o.awaitHeld(own[0])
	}

	old := start(released)
	serving = o.onboard(32)
	next := start(operatorExample)
	// These departures use records that the release wrote.
	leave(next)
	serving = append(serving, o.onboard(8)...)
	leave(old)
	must(t, old.Stop(syscall.SIGTERM))
	leave(next)

	// A rollback, onto records that this version wrote.
	must(t, next.Stop(syscall.SIGTERM))
	again := start(released)
	leave(again)
	must(t, again.Stop(syscall.SIGTERM))

	output := old.Output() + next.Output() + again.Output()
	var got []string
	for _, match := range regexp.MustCompile(`departed namespace=(\S+ reason=\w+)`).FindAllStringSubmatch(output, -1) {
		got = append(got, match[1])
	}
	slices.Sort(got)
	slices.Sort(want)
	must(t, differ("departures", want, slices.Compact(got)))
	must(t, differ("a record is refused", false, regexp.MustCompile("left alone").MatchString(output)))
}
