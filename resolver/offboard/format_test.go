package offboard_test

import (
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
		"departed": {
			"format":        "1",
			"key":           `"a"`,
			"version":       "1",
			"state":         "departed",
			"reason":        "deselected",
			"drainTimedOut": "true",
		},
		"deleted":  {"format": "1", "key": `"a"`, "version": "1", "state": "departed", "reason": "deleted"},
		"replaced": {"format": "1", "key": `"a"`, "version": "1", "state": "departed", "reason": "replaced"},
	}
}

func recordOfA(data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Data: data, ObjectMeta: metav1.ObjectMeta{ //nolint:gosec // a hash, not a credential
		Namespace: "system",
		Name:      "app-key-ac8d8342bbb2362d13f0a559a3621bb4",
		Labels:    map[string]string{"tenure.github.io/tenure-record": "app"},
	}}
}

func TestRecordsAreFormatOneWithEntriesAdded(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		holds := func(state string) {
			c.settleFor(50 * time.Second)
			got := c.records()[0]
			want := recordOfA(released()[state])
			maps.Copy(want.Data, map[string]string{"uid": string(got.UID), "issuer": "cluster/uid-1"})
			maps.Copy(want.Data, map[string]string{"seenRevision": "2", "seenAt": "2000-01-01T00:00:00Z"})
			got.UID = ""
			got.ResourceVersion = ""
			got.CreationTimestamp = metav1.Time{}
			assert.Equal(t, want, got)
		}
		c.opts.DrainTimeout = 60 * time.Second
		c.fail("drain", errBoom)
		c.fail("depart", errBoom)
		c.label("a", "1")
		c.start()
		holds("serving")
		c.unlabel("a", "1")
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
			inCluster(t, func(t *testing.T, c *cluster) {
				c.Put(recordOfA(released()[test.record]))
				c.unlabel("a", test.uid)
				c.start()
				c.expect(test.want...)
				assert.Equal(t, 0, len(c.records()))
			})
		})
	}
}

func TestAReleasedDrainKeepsItsDeadline(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.Put(recordOfA(released()["draining"]))
		c.unlabel("a", "1")
		time.Sleep(time.Hour)
		c.fault("drain", untilDone)
		c.start()
		c.expect("start a 1")
		c.expect("stop a removed", "depart a 1 deselected unfinished")
	})
}

// Nothing in such a record says whether it has been restored.
func TestAReleasedRecordProvesAnAbsenceOnlyOnceItIsRewritten(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.Put(recordOfA(released()["serving"]))
		c.label("a", "2")
		p := c.start()
		c.expect("start a 2")
		p.stop()
		c.label("a", "3")
		c.start()
		c.expect("stop a shutdown", "depart a 2 replaced", "start a 3")
	})
}

func TestEntriesThatAReleasedReplicaDropsAreWrittenAgain(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		c.start()
		c.expect("start a 1")
		c.Put(recordOfA(released()["serving"]))
		c.expect()
		c.expectCurrentRecords()
	})
}

func TestADamagedOrLaterRecordIsLeftAlone(t *testing.T) {
	for field, value := range map[string]string{"format": "2", "state": "resting", "since": "noon", "key": "a"} {
		inCluster(t, func(t *testing.T, c *cluster) {
			data := released()["draining"]
			data[field] = value
			c.Put(recordOfA(data))
			c.label("a", "1")
			p := c.start()
			c.expect("start a 1")
			assert.ErrorContains(t, p.lc.Health().SourceErr, "left alone")
			c.delete("a")
			c.expect("stop a removed gone", "depart a 1 deleted")
			c.label("a", "2")
			c.expect("start a 2")
			assert.Equal(t, map[string]int{"list": 1, "watch": 1}, p.store.Requests())
			c.Remove(recordOfA(data))
			c.expect()
			assert.NoError(t, p.lc.Health().SourceErr)
			c.expectCurrentRecords()
		})
	}
}

func TestAKeyThatCannotBeRecordedSaysWhy(t *testing.T) {
	type private struct{ name string }
	inCluster(t, func(t *testing.T, c *cluster) {
		p := newProcess[private](c)
		p.run(p.offboard(resolver.Static(private{"a"})))
		c.expect()
		assert.ErrorContains(t, p.status(private{"a"}).Err, "does not survive encoding/json")
		assert.Equal(t, lifecycle.Pending, p.status(private{"a"}).Phase)
		assert.Equal(t, 0, len(memserver.All[*corev1.ConfigMap](c.Server)))
	})
}
