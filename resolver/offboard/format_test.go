package offboard_test

import (
	"context"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// released returns records as commit fb6f2088e12a writes them. They are stored in users'
// clusters, so never edit them.
func released() map[string]map[string]string {
	return map[string]map[string]string{
		"serving":  {"format": "1", "key": `"a"`, "version": "1", "state": "serving"},
		"draining": {"format": "1", "key": `"a"`, "version": "1", "state": "draining", "since": "2000-01-01T00:01:00Z"},
		"departed": {"format": "1", "key": `"a"`, "version": "1", "state": "departed", "reason": "deselected", "drainTimedOut": "true"},
		"deleted":  {"format": "1", "key": `"a"`, "version": "1", "state": "departed", "reason": "deleted"},
		"replaced": {"format": "1", "key": `"a"`, "version": "1", "state": "departed", "reason": "replaced"},
	}
}

func recordOfA(data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Data: data, ObjectMeta: metav1.ObjectMeta{ //nolint:gosec // a hash, not a credential
		Namespace: "system", Name: "app-key-ac8d8342bbb2362d13f0a559a3621bb4", Labels: map[string]string{"tenure.github.io/tenure-record": "app"},
	}}
}

func TestRecordsAreFormatOneWithEntriesAdded(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		holds := func(state string) {
			w.newsAfter(50 * time.Second)
			got, want := w.records()[0], recordOfA(released()[state])
			maps.Copy(want.Data, map[string]string{"uid": string(got.UID), "issuer": "cluster/uid-1"})
			maps.Copy(want.Data, map[string]string{"seenRevision": "2", "seenAt": "2000-01-01T00:00:00Z"})
			got.UID, got.ResourceVersion, got.CreationTimestamp = "", "", metav1.Time{}
			assert.Equal(t, want, got)
		}
		w.opts.DrainTimeout = 60 * time.Second
		w.fail("drain", errBoom)
		w.fail("depart", errBoom)
		w.label("a", "1")
		w.start()
		holds("serving")
		w.unlabel("a", "1")
		holds("draining")
		holds("departed")
	})
}

func TestReleasedRecordsOpenWhole(t *testing.T) {
	drained := []string{"start a 1", "drain a", "stop a removed", "depart a 1 deselected"}
	for _, test := range []struct {
		record, uid string
		want        []string
	}{
		{"serving", "1", drained},
		{"draining", "1", drained},
		{"departed", "1", []string{"depart a 1 deselected unfinished"}},
		{"deleted", "2", []string{"depart a 1 deleted"}},
		{"replaced", "2", []string{"depart a 1 replaced"}},
		{"deleted", "1", []string{"depart a 1 deselected"}}, // the tenant is there after all
	} {
		t.Run(test.record, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.Put(recordOfA(released()[test.record]))
				w.unlabel("a", test.uid)
				w.start()
				w.noted(test.want...)
				assert.Equal(t, 0, len(w.records()))
			})
		})
	}
}

func TestAReleasedDrainKeepsItsDeadline(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Put(recordOfA(released()["draining"]))
		w.unlabel("a", "1")
		time.Sleep(time.Hour)
		w.fault("drain", untilDone)
		w.start()
		w.noted("start a 1")
		w.noted("stop a removed", "depart a 1 deselected unfinished")
	})
}

// Nothing in such a record says whether it has been restored.
func TestAReleasedRecordProvesAnAbsenceOnlyOnceItIsRewritten(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Put(recordOfA(released()["serving"]))
		w.label("a", "2")
		p := w.start()
		w.noted("start a 2")
		p.stop()
		w.label("a", "3")
		w.start()
		w.noted("stop a shutdown", "depart a 2 replaced", "start a 3")
	})
}

func TestEntriesThatAReleasedReplicaDropsAreWrittenAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		w.start()
		w.noted("start a 1")
		w.Put(recordOfA(released()["serving"]))
		w.noted()
		w.recordsAreCurrent()
	})
}

func TestARestartWritesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.labelMany(90)
		first := w.start(resolver.Static("pinned"))
		assert.NoError(t, first.lc.WaitReady(t.Context()))
		assert.Equal(t, map[string]int{"list": 1, "watch": 1, "create": 91, "update": 91}, first.store.Requests())
		first.stop()
		second := w.start(resolver.Static("pinned"))
		assert.Equal(t, 3*91, len(w.news()))
		assert.Equal(t, map[string]int{"list": 1, "watch": 1}, second.store.Requests())
	})
}

func TestAKeyIsRecordedBeforeItStarts(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.fault("write", func(context.Context, string) error { time.Sleep(time.Second); return nil })
		w.fault("start", func(context.Context, string) error {
			w.recordsAreCurrent()
			return nil
		})
		w.label("a", "1")
		w.start()
		w.noted("start a 1")
	})
}

func TestADamagedOrLaterRecordIsLeftAlone(t *testing.T) {
	for field, value := range map[string]string{"format": "2", "state": "resting", "since": "noon", "key": "a"} {
		inWorld(t, func(t *testing.T, w *world) {
			data := released()["draining"]
			data[field] = value
			w.Put(recordOfA(data))
			w.label("a", "1")
			p := w.start()
			w.noted("start a 1")
			assert.ErrorContains(t, p.lc.Health().SourceErr, "left alone")
			w.delete("a")
			w.noted("stop a removed gone", "depart a 1 deleted")
			w.label("a", "2")
			w.noted("start a 2")
			assert.Equal(t, map[string]int{"list": 1, "watch": 1}, p.store.Requests())
			w.Remove(recordOfA(data))
			w.noted()
			assert.NoError(t, p.lc.Health().SourceErr)
			w.recordsAreCurrent()
		})
	}
}

func TestARecordThatAFinalizerKeepsIsNotFinishedAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		record := w.written("1")
		record.Finalizers = []string{"example.com/keep"}
		w.Put(record)
		w.delete("a")
		p := w.start()
		w.noted("depart a 1 deleted")
		p.stop()
		p = w.start()
		w.noted()
		assert.ErrorContains(t, p.lc.Health().SourceErr, "a finalizer keeps it")
	})
}

func TestARecordThatIsDeletedByHandIsWrittenAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		w.fail("drain", errBoom)
		w.start()
		w.Remove(recordOfA(nil))
		w.noted("start a 1")
		w.recordsAreCurrent()
		w.unlabel("a", "1")
		w.noted()
		w.Remove(recordOfA(nil))
		w.noted()
		assert.Equal(t, "draining", w.records()[0].Data["state"])
		w.heal()
		w.noted("drain a", "stop a removed", "depart a 1 deselected")
	})
}

func TestAWatchOfRecordsThatLagsRepeatsNoStep(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.start()
		p.store.Lag(true)
		w.label("a", "1")
		w.noted("start a 1")
		w.unlabel("a", "1")
		w.noted("drain a", "stop a removed", "depart a 1 deselected")
		w.label("a", "1")
		w.noted("start a 1")
		p.store.Requests()
		p.store.Lag(false)
		w.noted()
		assert.Equal(t, nil, p.store.Requests())
	})
}

func TestAKeyThatCannotBeRecordedSaysWhy(t *testing.T) {
	type private struct{ name string }
	inWorld(t, func(t *testing.T, w *world) {
		p := newProcess[private](w)
		p.run(p.offboard(resolver.Static(private{"a"})))
		w.noted()
		assert.ErrorContains(t, p.status(private{"a"}).Err, "does not survive encoding/json")
		assert.Equal(t, lifecycle.Pending, p.status(private{"a"}).Phase)
		assert.Equal(t, 0, len(memserver.All[*corev1.ConfigMap](w.Server)))
	})
}
