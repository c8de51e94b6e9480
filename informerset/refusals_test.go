package informerset_test

import (
	"errors"
	goruntime "runtime"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/lifecycle"
)

// Keys of a cluster-wide feed share a lock, so what one's start costs beyond a
// pass over its objects, the others' events pay.
func TestAStartWithRefusedObjectsCostsTheSameForEach(t *testing.T) {
	bytesEach := func(objects int) (size int) {
		inWorld(t, feedRow{newFeeds: clusterWideFeeds}, func(w *world) {
			refusal := errors.New("refused")
			w.maps.putMany("noisy", objects)
			r := record(w.watch(w.maps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
				if obj := raw.(*object); obj.Namespace != "noisy" {
					return obj, nil
				}
				return nil, refusal
			}}))
			src := w.runSourced()
			src.Add("quiet", "")
			w.isNow("quiet", lifecycle.Active)
			var before, after goruntime.MemStats
			goruntime.ReadMemStats(&before)
			src.Add("noisy", "")
			w.maps.put("quiet/x", "1")
			synctest.Wait()
			goruntime.ReadMemStats(&after)
			w.heard(r, "Added quiet/x=1")
			w.isNow("noisy", lifecycle.Degraded)
			size = int(after.TotalAlloc-before.TotalAlloc) / objects //nolint:gosec // it fits
		})
		return size
	}
	if few, many := bytesEach(500), bytesEach(5000); many > 2*few {
		t.Errorf("each of 5,000 refused objects costs %d bytes; each of 500, %d", many, few)
	}
}
