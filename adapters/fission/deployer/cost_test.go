package deployer_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/container"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

// A scaleCounter is a host with idle functions that are all above their MinScale.
type scaleCounter struct {
	fixture.Calls
	deployed, scaled sync.WaitGroup
}

func (h *scaleCounter) Deploy(context.Context, deployer.Workload, deployer.Change) error {
	h.deployed.Done()
	return nil
}

func (h *scaleCounter) Undeploy(context.Context, deployer.Workload) error { return nil }

func (h *scaleCounter) Scale(context.Context, *appsv1.Deployment, int) error {
	h.scaled.Done()
	return nil
}

// idleFunctions serves n idle functions. reap scales them all down, and waits for that.
func idleFunctions(t testing.TB, n int) (m *deployer.Manager, reap func()) {
	c := fixture.New(t)
	h := &scaleCounter{}
	for i := range n {
		fn := c.Store("Function", "a", fmt.Sprint("f", i), spec("container", "idletimeout: 0"))
		c.Store("Deployment", "a", fn.GetName(),
			fmt.Sprintf("{metadata: {labels: {executorType: container, functionUid: %s}}, spec: {replicas: 3}}",
				fn.GetUID()))
	}
	c.Store("Function", "other", "f", spec("container", ""))
	h.deployed.Add(n + 1)
	shared, err := executor.NewShared(c.Fission(), fission.Settings{})
	assert.NoError(t, err)
	m, err = container.New(shared, h, deployer.Options{})
	assert.NoError(t, err)
	fixture.Add(t, m, "a", "other")
	h.deployed.Wait()
	// No function is idle before five seconds have passed.
	time.Sleep(6 * time.Second)
	return m, func() {
		h.scaled.Add(n)
		if err := m.ReapIdle(t.Context(), "a"); err != nil {
			t.Fatal(err)
		}
		h.scaled.Wait()
	}
}

func TestScalingDownCostsTheSameForEachFunction(t *testing.T) {
	fixture.ExpectLinear(t, func(n int, measure func(func())) {
		synctest.Test(t, func(t *testing.T) {
			_, reap := idleFunctions(t, n)
			measure(reap)
		})
	})
}

func BenchmarkReap(b *testing.B) {
	for _, n := range []int{500, 5_000} {
		b.Run(fmt.Sprint("functions=", n), func(b *testing.B) {
			m, reap := idleFunctions(b, n)
			defer fixture.Meanwhile(b, func() {
				if services, err := m.Cache().Get("other", "f"); len(services) != 1 {
					b.Error(services, err)
				}
			})()
			b.ReportAllocs()
			for b.Loop() {
				reap()
				b.StopTimer()
				// The last calls must be recorded first, or the next round would skip their
				// functions.
				time.Sleep(20 * time.Millisecond)
				b.StartTimer()
			}
		})
	}
}
