package buildermgr_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

// buildsTake gives each package's build a duration, by its name, and checks the rig's MaxBuilds.
func (r *rig) buildsTake(durations map[string]time.Duration) {
	var mu sync.Mutex
	running := 0
	count := func(delta int) {
		mu.Lock()
		defer mu.Unlock()
		running += delta
		if running > 3 {
			r.t.Errorf("%d builds run at once", running)
		}
	}
	r.useBuild(func(ctx context.Context, b buildermgr.Build) error {
		count(1)
		defer count(-1)
		select {
		case <-time.After(durations[b.Package.Name]):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func (r *rig) statusOf(namespace, name string) string {
	status, _, _ := unstructured.NestedString(r.Get("Package", namespace, name).Object, "status", "buildstatus")
	return status
}

func TestANamespacePreemptsABuildOfOneThatHasTwo(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.buildsTake(map[string]time.Duration{"hangs": 24 * time.Hour, "too": 24 * time.Hour, "quick": 30 * time.Second})
		r.serve("a", "b", "late")
		r.request("a", "hangs")
		time.Sleep(time.Second)
		r.request("a", "too")
		r.request("b", "hangs")
		r.request("late", "quick")
		expect := func(after time.Duration, want string) {
			t.Helper()
			time.Sleep(after)
			assert.Equal(t, want, fmt.Sprintln(r.statusOf("a", "hangs"), r.statusOf("a", "too"),
				r.statusOf("b", "hangs"), r.statusOf("late", "quick")))
		}
		expect(59*time.Second, "running running running pending\n")
		expect(2*time.Second, "running pending running running\n")
		expect(time.Minute, "running running running succeeded\n")
	})
}

func TestWithMoreNamespacesThanSlotsEachIsServedAndLongBuildsFinish(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.buildsTake(map[string]time.Duration{"long": 35 * time.Minute, "quick": time.Second})
		busy := []string{"a", "b", "c", "d"}
		r.serve(append(busy, "late")...)
		for _, namespace := range busy {
			r.request(namespace, "long")
		}
		r.request("late", "quick")
		time.Sleep(5 * time.Minute)
		fixture.ExpectProblem(t, r.packages, "late", "has waited for over a minute")
		time.Sleep(7 * time.Minute)
		assert.Equal(t, "succeeded", r.statusOf("late", "quick"))
		fixture.ExpectActive(t, r.packages, "late")
		time.Sleep(3 * time.Hour)
		for _, namespace := range busy {
			assert.Equal(t, "succeeded", r.statusOf(namespace, "long"), namespace)
		}
	})
}

func TestABacklogCostsNoGoroutinesAndHoldsUpNoOtherNamespace(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.useBuild(func(context.Context, buildermgr.Build) error { time.Sleep(10 * time.Second); return nil })
		r.serve("a", "b", "late")
		before := runtime.NumGoroutine()
		for i := range 100 {
			r.request("a", fmt.Sprint("p", i))
			r.request("b", fmt.Sprint("p", i))
		}
		if grown := runtime.NumGoroutine() - before; grown > 10 {
			t.Errorf("200 packages have %d goroutines", grown)
		}
		r.request("late", "p")
		time.Sleep(21 * time.Second)
		assert.Equal(t, "succeeded", r.statusOf("late", "p"))

		fixture.Remove(t, r.packages, "a")
		time.Sleep(10 * time.Minute)
		assert.Equal(t, "succeeded", r.statusOf("b", "p99"))
	})
}

func TestOneBuildThatWaitsCancelsOnlyOneThatIsSlowToStop(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		var cancelled atomic.Int32
		r.host.On("build busy", func(ctx context.Context) error {
			select {
			case <-time.After(20 * time.Minute):
				return nil
			case <-ctx.Done():
				cancelled.Add(1)
				time.Sleep(150 * time.Second) // The build that waits asks for a slot twice more meanwhile.
				return ctx.Err()
			}
		})
		namespaces := []string{"busy-a", "busy-b", "busy-c", "late"}
		r.serve(namespaces...)
		for _, namespace := range namespaces {
			r.request(namespace, "p")
		}
		time.Sleep(2 * time.Hour)
		assert.Equal(t, 1, cancelled.Load(), "cancelled builds")
		for _, namespace := range namespaces {
			assert.Equal(t, "succeeded", r.statusOf(namespace, "p"), namespace)
		}
	})
}

func TestBuildsAreBoundedPerNamespaceAndInAll(t *testing.T) {
	withEachHost(t, func(t *testing.T, r *rig) {
		r.serve("a", "b")
		gate := make(chan struct{})
		r.host.On("build", fixture.WaitFor(gate))
		for _, namespace := range []string{"a", "b"} {
			for _, name := range []string{"p", "q", "r"} {
				r.request(namespace, name)
			}
		}
		r.expect("running a/p", "build a/p", "running a/q", "build a/q", "running b/p", "build b/p")
		gate <- struct{}{}
		time.Sleep(time.Second)
		r.host.ExpectInAnyOrder(t, "succeeded a/p", "running b/q", "build b/q") // It has waited longest.
		close(gate)
		time.Sleep(time.Minute)
		r.host.ExpectInAnyOrder(t, "running a/r", "build a/r", "running b/r", "build b/r",
			"succeeded a/q", "succeeded a/r", "succeeded b/p", "succeeded b/q", "succeeded b/r")
	})
}
