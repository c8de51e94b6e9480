package e2e

import (
	"errors"
	"testing"

	"github.com/tenure/tenure/lifecycle"
)

// It is not parallel, because it measures the whole process.
func TestEveryFeedStaysFlatThroughAThousandCycles(t *testing.T) {
	const (
		keys, warmUp, rounds = 10, 5, 100
		// 256 bytes a cycle, which is less than any part of a run.
		heapAllowance = 256 * keys * rounds
	)
	var namespaces []string
	for range keys {
		namespaces = append(namespaces, newNamespace(t))
	}
	for _, kind := range feedKinds() {
		t.Run(string(kind), func(t *testing.T) {
			f := &feedFixture{fixture: newFixture(t, shared, lifecycle.Options{}), kind: kind}
			var sockets socketCounter
			// The proxy is left out, because it remembers every request.
			f.config = f.account.Config
			f.config.Dial = sockets.dial
			f.grant("")
			for _, ns := range namespaces {
				f.put(ns, "a", nil)
			}
			f.start()

			cycle := func(rounds int) {
				for range rounds {
					for _, ns := range namespaces {
						must(t, f.manual.Add(ns))
					}
					for _, ns := range namespaces {
						eventually(t, func() error { return f.holds(ns, "a") })
					}
					for _, ns := range namespaces {
						f.manual.Remove(ns)
						must(t, f.lc.Remove(t.Context(), ns))
					}
				}
				f.runs.forget()
				f.forget()
			}
			measure := func() usage { return ownUsage(int(sockets.open.Load())) }
			cycle(warmUp)
			before := measure()
			cycle(rounds)
			var after usage
			eventually(t, func() (err error) {
				for _, ns := range namespaces {
					err = errors.Join(err, differ("goroutines", nil, stacksOf(t, ns)))
				}
				after = measure()
				return errors.Join(err, checkGrowth(before, after, usage{heapBytes: heapAllowance}))
			})
			t.Logf("before: %+v; after: %+v", before, after)
		})
	}
}
