package offboard_test

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

func TestOnlyTheIssuerOfAVersionCanSayThatItIsGone(t *testing.T) {
	for name, test := range map[string]struct {
		after lifecycle.Source[string]
		want  []string
	}{
		"it is unlisted": {
			directory(nil), []string{"start a row-17", "drain a", "stop a removed", "depart a row-17 deselected"},
		},
		"it has a new row": {
			directory(map[string]string{"a": "row-18"}), []string{"depart a row-17 replaced", "start a row-18"},
		},
		"it is deleted": {lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
			sink.Remove("a", lifecycle.Deleted)
			return nil
		}), []string{"depart a row-17 deleted"}},
		"another source lists it": {
			resolver.New(directory(nil), directory(map[string]string{"a": "other"})), []string{"start a other"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *cluster) {
				c.unlabel("a", "1")
				c.served(directory(map[string]string{"a": "row-17"}))
				c.start(test.after)
				c.expect(test.want...)
			})
		})
	}
}

func TestARecordProvesWhatAWatchHasMissed(t *testing.T) {
	for name, test := range map[string]struct {
		noRecords bool
		want      []string
	}{
		"with records": {want: []string{
			"stop a removed gone", "depart a 1 deleted", "stop b replaced gone", "depart b 2 replaced", "start b 3",
		}},
		"without": {noRecords: true, want: []string{
			"stop a removed", "depart a 1 deselected", "stop b restarted", "start b 3",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *cluster) {
				c.noRecords = test.noRecords
				c.label("a", "1")
				c.label("b", "2")
				p := c.start()
				c.settle()
				p.namespaces.Lag(true)
				c.delete("a")
				c.label("b", "3")
				c.Compact()
				p.namespaces.Lag(false)
				assert.SameItems(t, test.want, c.settle())
			})
		})
	}
}

func TestTheReasonIsWorkedOutBeforeEachAttempt(t *testing.T) {
	for name, test := range map[string]struct {
		leave, change func(*cluster)
		want          []string
	}{
		"deleted, then created again": {
			func(c *cluster) { c.delete("a") }, func(c *cluster) { c.label("a", "2") },
			[]string{"depart a 1 replaced", "start a 2"},
		},
		"deleted, then back as it was": {
			func(c *cluster) { c.delete("a") }, func(c *cluster) { c.label("a", "1") },
			[]string{"depart a 1 deselected", "start a 1"},
		},
		"deselected, then deleted": {
			func(c *cluster) { c.unlabel("a", "1") }, func(c *cluster) { c.delete("a") }, []string{"depart a 1 deleted"},
		},
	} {
		for _, restarts := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				inCluster(t, func(t *testing.T, c *cluster) {
					c.label("a", "1")
					c.fail("depart", errBoom)
					p := c.start()
					test.leave(c)
					c.settle()
					if restarts {
						p.stop()
					}
					test.change(c)
					if restarts {
						c.start()
					}
					c.expect()
					c.heal()
					c.expect(test.want...)
				})
			})
		}
	}
}

func TestADeletionDuringDepartedIsReportedToo(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		c.fault("depart", func(context.Context, string) error {
			c.delete("a")
			time.Sleep(time.Second)
			return nil
		})
		c.start()
		c.unlabel("a", "1")
		c.expect("start a 1", "drain a", "stop a removed", "depart a 1 deselected", "depart a 1 deleted")
	})
}

func TestATerminatingNamespaceIsServedUntilItIsGone(t *testing.T) {
	for _, when := range []string{"serving", "draining", "down"} {
		t.Run(when, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *cluster) {
				c.label("a", "1")
				c.fault("drain", untilDone)
				p := c.start()
				switch when {
				case "draining":
					c.unlabel("a", "1")
				case "down":
					p.stop()
				}
				c.settle()
				terminating := namespace("a", "1", "no")
				terminating.DeletionTimestamp = &metav1.Time{Time: time.Now()}
				c.Put(terminating)
				if when == "down" {
					p = c.start()
					c.expect("start a 1")
				}
				assert.Equal(t, nil, c.settleFor(2*time.Hour))
				assert.Equal(t, lifecycle.Active, p.status("a").Phase)
				assert.Equal(t, false, p.status("a").Draining)
				c.delete("a")
				c.expect("stop a removed gone", "depart a 1 deleted")
			})
		})
	}
}

func TestAPinnedKeyThatHasANewHolderInheritsNothing(t *testing.T) {
	for isStandby, want := range map[bool][]string{false: {"depart a 1 replaced", "start a 2"}, true: nil} {
		inCluster(t, func(t *testing.T, c *cluster) {
			c.label("a", "1")
			c.served(resolver.Static("a"))
			c.label("a", "2")
			c.lifecycle.Standby = isStandby
			p := newProcess[string](c)
			p.namespaces.Fail(errBoom)
			p.run(p.offboard(resolver.New(resolver.Static("a", "b"), p.labelled(c.selector))))
			assert.Equal(t, []string{"start b"}, c.settleFor(5*time.Second))

			p.namespaces.Fail(nil)
			c.expect(want...)
		})
	}
}

func TestAPinnedKeyWaitsOnlyAMinuteForTheSourceOfItsHolder(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		c.served(resolver.Static("a"))
		p := newProcess[string](c)
		p.namespaces.Fail(errBoom)
		p.run(p.offboard(resolver.New(resolver.Static("a"), p.labelled(c.selector))))
		assert.Equal(t, nil, c.settleFor(59*time.Second))
		assert.Equal(t, []string{"start a 1"}, c.settleFor(2*time.Second))
	})
}

// written returns the record that a replica in the same cluster writes for a.
func (c *cluster) written(uid string) *corev1.ConfigMap {
	c.label("a", uid)
	c.served()
	return c.records()[0]
}

func TestAPinnedKeyThatLosesItsLabelWhileItIsRecordedCanBeProvenGone(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		p := newProcess[string](c)
		p.store.Intercept(func(_ context.Context, r memserver.Request) error {
			if r.IsWrite() {
				c.unlabel("a", "1")
				time.Sleep(time.Second)
			}
			return nil
		})
		// The label arrives first, so that the record names its holder from the outset.
		pinned := lifecycle.SourceFunc[string](func(ctx context.Context, sink lifecycle.Sink[string]) error {
			time.Sleep(time.Millisecond)
			return resolver.Static("a").Run(ctx, sink)
		})
		p.run(p.offboard(resolver.New(pinned, p.labelled(c.selector))))
		c.expect("start a 1")
		p.stop()
		c.settle()

		c.delete("a")
		c.start(resolver.Static("a"))
		c.expect("depart a 1 deleted", "start a")
	})
}

func TestAReplicaWhoseWatchLagsBelievesTheRecord(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		c.lifecycle.Standby = true
		lagging := c.start()
		lagging.namespaces.Lag(true)
		c.expect("start a 1")
		c.lifecycle.Standby = false
		c.written("2")

		go lagging.lc.Lead(t.Context())
		assert.Equal(t, nil, c.settleFor(time.Hour))
		assert.Equal(t, "2", c.records()[0].Data["version"])
		lagging.namespaces.Lag(false)
		c.expect("stop a removed gone", "start a 2")
	})
}

func TestARecordThatTheSourceHasNotCaughtUpWithIsNoDeparture(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		source := &sourcetest.Stub{}
		c.start(source)
		source.Synced()
		c.Put(recordOfA(released()["serving"])) // by a replica whose source is ahead
		source.Report(errBoom)
		assert.Equal(t, nil, c.settleFor(time.Hour))
		source.Add("a", "1")
		c.expect("start a 1")
	})
}

func TestDoubtHoldsUpOnlyTheKeysThatItConcerns(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		source := &sourcetest.Stub{}
		p := c.start(source)
		for _, key := range []string{"doubted", "deleted", "other"} {
			source.Add(key, "")
		}
		source.Synced()
		c.settle()
		source.Report(errors.New("a notice"))
		source.Unsure(func(key string) bool { return key != "other" })
		source.Remove("doubted", lifecycle.Deselected)
		source.Remove("other", lifecycle.Deselected)
		source.Remove("deleted", lifecycle.Deleted)
		assert.SameItems(t, []string{
			"stop deleted removed gone", "depart deleted deleted", "drain other", "stop other removed",
			"depart other deselected",
		}, c.settleFor(2*time.Hour))
		assert.ErrorContains(t, p.status("doubted").Err, "cannot tell")
		source.Unsure(nil)
		c.expect("drain doubted", "stop doubted removed", "depart doubted deselected")
	})
}

func TestASourceThatNeverSyncsHoldsUpNoStartAndNoDeletion(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("deleted", "1")
		c.label("unlabelled", "2")
		c.served()
		c.delete("deleted")
		c.unlabel("unlabelled", "2")
		c.label("new", "3")
		dead := c.Connect()
		dead.Fail(errBoom)
		p := c.start(resolver.Namespaces(dead.Namespaces(), "other"))
		assert.SameItems(t, []string{"depart deleted 1 deleted", "start new 3"}, c.settleFor(time.Hour))
		assert.Equal(t, lifecycle.Unknown, p.lc.Desire("unlabelled"))
		dead.Fail(nil)
		c.expect("start unlabelled 2", "drain unlabelled", "stop unlabelled removed", "depart unlabelled 2 deselected")
	})
}

func TestAKeyThatASourceHandsOverDoesNotDepart(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		source := &sourcetest.Stub{}
		c.start(source)
		source.Add("a", "1")
		source.Synced()
		c.expect("start a 1")
		<-source.Remove("a", lifecycle.HandedOver)
		assert.Equal(t, []string{"stop a handed over"}, c.settleFor(time.Hour))
		assert.Equal(t, 1, len(memserver.All[*corev1.ConfigMap](c.Server)))
	})
}

func TestAWatchThatLagsHidesNoProof(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		c.label("b", "2")
		other := c.Connect()
		p := c.start(resolver.Namespaces(other.Namespaces(), "other"))
		c.settle()
		other.Lag(true)
		p.namespaces.Lag(true)
		c.delete("a")
		c.label("c", "3")
		c.Compact()
		p.namespaces.Lag(false)
		assert.SameItems(t, []string{"stop a removed gone", "depart a 1 deleted", "start c 3"}, c.settle())
		c.unlabel("c", "3")
		c.expect("drain c", "stop c removed", "depart c 3 deselected")
	})
}

func TestARestoredClusterCannotConfirmAnAbsence(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.lifecycle.Standby = true
		lagging := c.start()
		lagging.namespaces.Lag(true)
		lagging.store.Lag(true)
		c.lifecycle.Standby = false
		record := c.written("1")
		c.Rebuild()
		c.Put(record) // as if the records were in another cluster
		lagging.store.Lag(false)
		go lagging.lc.Lead(t.Context())
		assert.Equal(t, nil, c.settleFor(time.Hour))
	})
}

func TestAWatchOfALostClusterOverwritesNoRecord(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		c.lifecycle.Standby = true
		lagging := c.start()
		lagging.namespaces.Lag(true)
		c.Rebuild()
		c.lifecycle.Standby = false
		c.written("2")
		go lagging.lc.Lead(t.Context())
		assert.Equal(t, nil, c.settleFor(time.Hour))
		c.delete("a")
		lagging.namespaces.Lag(false)
		c.expect("stop a removed", "depart a 2 deleted")
	})
}
