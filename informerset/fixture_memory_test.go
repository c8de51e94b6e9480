package informerset_test

import (
	goruntime "runtime"
	"strings"
	"sync"
	"testing/synctest"
	"weak"

	"k8s.io/apimachinery/pkg/runtime"
)

// liveHeap returns the bytes that are reachable. It collects twice, because the first time leaves the pools full.
func liveHeap() int {
	goruntime.GC()
	goruntime.GC()
	var stats goruntime.MemStats
	goruntime.ReadMemStats(&stats)
	return int(stats.HeapAlloc) //nolint:gosec // It fits.
}

// bytesAllocatedBy returns how many bytes all goroutines allocate during a call of work.
func bytesAllocatedBy(work func()) int {
	var before, after goruntime.MemStats
	goruntime.ReadMemStats(&before)
	work()
	goruntime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc) //nolint:gosec // It fits.
}

// A tracker knows which of the objects that it was given are still in memory.
type tracker struct {
	mu      sync.Mutex
	objects []weak.Pointer[object]
}

// track is a Transform. It returns a copy, which nothing but the View holds.
func (t *tracker) track(raw runtime.Object) (*object, error) {
	obj := raw.(*object).DeepCopy()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.objects = append(t.objects, weak.Make(obj))
	return obj, nil
}

// alive waits for the bubble to come to rest, and counts the objects that survive a collection.
func (t *tracker) alive() (n int) {
	synctest.Wait()
	goruntime.GC()
	goruntime.GC()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, obj := range t.objects {
		if obj.Value() != nil {
			n++
		}
	}
	return n
}

// trackTenths is growToATenth, followed by track.
func (t *tracker) trackTenths(raw runtime.Object) (*object, error) {
	obj, _ := growToATenth(raw)
	return t.track(obj)
}

// growToATenth is a Transform that makes each object take a little under a tenth of a mebibyte.
func growToATenth(raw runtime.Object) (*object, error) {
	obj := raw.(*object).DeepCopy()
	obj.Data = map[string]string{"data": strings.Repeat("x", mebibyte/10-2048)}
	return obj, nil
}
