package e2e

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tenure/tenure/lifecycle"
)

// A usage is what a process holds. Its sockets are those to the API server.
type usage struct{ goroutines, heapBytes, sockets int }

// ownUsage measures the test's own process, but for its sockets.
func ownUsage(sockets int) usage {
	var stats runtime.MemStats
	// The second collection empties sync.Pools.
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	heapBytes := int(stats.HeapAlloc) //nolint:gosec // it fits
	return usage{goroutines: runtime.NumGoroutine(), heapBytes: heapBytes, sockets: sockets}
}

// checkGrowth returns an error if any figure has grown by more than is allowed.
func checkGrowth(before, after, allowed usage) error {
	hasGrown := after.goroutines > before.goroutines+allowed.goroutines ||
		after.heapBytes > before.heapBytes+allowed.heapBytes ||
		after.sockets > before.sockets+allowed.sockets
	if hasGrown {
		return fmt.Errorf("usage grew from %+v to %+v", before, after)
	}
	return nil
}

// stacksOf returns the stacks of the goroutines that key's scopes began.
func stacksOf(t *testing.T, key string) (stacks []string) {
	t.Helper()
	var profile strings.Builder
	must(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	return stacksIn(profile.String(), key)
}

// stacksIn is stacksOf for a goroutine profile in text.
func stacksIn(profile, key string) (stacks []string) {
	for stack := range strings.SplitSeq(profile, "\n\n") {
		if strings.Contains(stack, fmt.Sprintf("%q:%q", lifecycle.ProfileLabelKey, key)) {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

// A socketCounter dials, and counts the connections: those open now, and all so far.
type socketCounter struct{ open, dialled atomic.Int64 }

func (c *socketCounter) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c.open.Add(1)
	c.dialled.Add(1)
	return &countedSocket{Conn: conn, closed: sync.OnceFunc(func() { c.open.Add(-1) })}, nil
}

type countedSocket struct {
	net.Conn
	closed func()
}

func (s *countedSocket) Close() error {
	s.closed()
	return s.Conn.Close()
}
