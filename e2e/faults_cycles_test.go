package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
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
		namespaces = append(namespaces, shared.Name("tenant"))
		_, err := shared.CreateNamespace(t.Context(), namespaces[len(namespaces)-1], nil)
		must(t, err)
	}
	for _, kind := range feedKinds() {
		t.Run(string(kind), func(t *testing.T) {
			f := &feedFixture{fixture: newFixture(t, shared, lifecycle.Options{}), kind: kind}
			var sockets socketCounter
			f.config = f.account.Config // without the proxy, which remembers every request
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
				f.contents.(interface{ forget() }).forget()
			}
			measure := func() usage {
				var stats runtime.MemStats
				runtime.GC()
				runtime.GC() // the second collection empties sync.Pools
				runtime.ReadMemStats(&stats)
				return usage{runtime.NumGoroutine(), int(stats.HeapAlloc), int(sockets.open.Load())} //nolint:gosec // far below the limit
			}
			cycle(warmUp)
			before := measure()
			cycle(rounds)
			var after usage
			eventually(t, func() (err error) {
				for _, ns := range namespaces {
					err = errors.Join(err, differ("goroutines", nil, stacksOf(t, ns)))
				}
				if after = measure(); after.goroutines > before.goroutines || after.sockets > before.sockets || after.heapBytes > before.heapBytes+heapAllowance {
					return fmt.Errorf("usage grew from %+v to %+v", before, after)
				}
				return err
			})
			t.Logf("before: %+v; after: %+v", before, after)
		})
	}
}

func (j *journal) forget() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = nil
}

type socketCounter struct{ open atomic.Int64 }

func (c *socketCounter) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c.open.Add(1)
	return &countedSocket{conn, sync.OnceFunc(func() { c.open.Add(-1) })}, nil
}

type countedSocket struct {
	net.Conn
	closed func()
}

func (s *countedSocket) Close() error {
	s.closed()
	return s.Conn.Close()
}
