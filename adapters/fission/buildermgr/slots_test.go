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

// buildsTake gives each package's build a duration, by its name, and checks the world's MaxBuilds.
func (w *world) buildsTake(durations map[string]time.Duration) {
	var mu sync.Mutex
	running := 0
	count := func(delta int) {
		mu.Lock()
		defer mu.Unlock()
		running += delta
		if running > 3 {
			w.t.Errorf("%d builds run at once", running)
		}
	}
	w.useBuild(func(ctx context.Context, b buildermgr.Build) error {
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

func (w *world) statusOf(namespace, name string) string {
	status, _, _ := unstructured.NestedString(w.Get("Package", namespace, name).Object, "status", "buildstatus")
	return status
}

func TestANamespaceTakesATurnFromOneThatHasTwo(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		w.buildsTake(map[string]time.Duration{"hangs": 24 * time.Hour, "too": 24 * time.Hour, "quick": 30 * time.Second})
		w.serve("a", "b", "late")
		w.request("a", "hangs")
		time.Sleep(time.Second)
		w.request("a", "too")
		w.request("b", "hangs")
		w.request("late", "quick")
		expect := func(after time.Duration, want string) {
			t.Helper()
			time.Sleep(after)
			assert.Equal(t, want, fmt.Sprintln(w.statusOf("a", "hangs"), w.statusOf("a", "too"), w.statusOf("b", "hangs"), w.statusOf("late", "quick")))
		}
		expect(59*time.Second, "running running running pending\n")
		expect(2*time.Second, "running pending running running\n")
		expect(time.Minute, "running running running succeeded\n")
	})
}

func TestWithMoreNamespacesThanTurnsEachIsServedAndLongBuildsFinish(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		w.buildsTake(map[string]time.Duration{"long": 35 * time.Minute, "quick": time.Second})
		busy := []string{"a", "b", "c", "d"}
		w.serve(append(busy, "late")...)
		for _, namespace := range busy {
			w.request(namespace, "long")
		}
		w.request("late", "quick")
		time.Sleep(5 * time.Minute)
		fixture.ExpectProblem(t, w.packages, "late", "has waited for over a minute")
		time.Sleep(7 * time.Minute)
		assert.Equal(t, "succeeded", w.statusOf("late", "quick"))
		fixture.ExpectActive(t, w.packages, "late")
		time.Sleep(3 * time.Hour)
		for _, namespace := range busy {
			assert.Equal(t, "succeeded", w.statusOf(namespace, "long"), namespace)
		}
	})
}

func TestABacklogCostsNoGoroutinesAndHoldsUpNoOtherNamespace(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		w.useBuild(func(context.Context, buildermgr.Build) error { time.Sleep(10 * time.Second); return nil })
		w.serve("a", "b", "late")
		before := runtime.NumGoroutine()
		for i := range 100 {
			w.request("a", fmt.Sprint("p", i))
			w.request("b", fmt.Sprint("p", i))
		}
		if grown := runtime.NumGoroutine() - before; grown > 10 {
			t.Errorf("200 packages have %d goroutines", grown)
		}
		w.request("late", "p")
		time.Sleep(21 * time.Second)
		assert.Equal(t, "succeeded", w.statusOf("late", "p"))

		fixture.Remove(t, w.packages, "a")
		time.Sleep(10 * time.Minute)
		assert.Equal(t, "succeeded", w.statusOf("b", "p99"))
	})
}

func TestOneBuildThatWaitsCancelsOnlyOneThatIsSlowToStop(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		var cancelled atomic.Int32
		w.host.On("build busy", func(ctx context.Context) error {
			select {
			case <-time.After(20 * time.Minute):
				return nil
			case <-ctx.Done():
				cancelled.Add(1)
				time.Sleep(150 * time.Second) // The build that waits asks for a turn twice more meanwhile.
				return ctx.Err()
			}
		})
		namespaces := []string{"busy-a", "busy-b", "busy-c", "late"}
		w.serve(namespaces...)
		for _, namespace := range namespaces {
			w.request(namespace, "p")
		}
		time.Sleep(2 * time.Hour)
		assert.Equal(t, 1, cancelled.Load(), "cancelled builds")
		for _, namespace := range namespaces {
			assert.Equal(t, "succeeded", w.statusOf(namespace, "p"), namespace)
		}
	})
}
