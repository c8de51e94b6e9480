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
)

func TestOnlyTheIssuerOfAVersionCanSayThatItIsGone(t *testing.T) {
	for name, test := range map[string]struct {
		after lifecycle.Source[string]
		want  []string
	}{
		"it is unlisted":   {directory(nil), []string{"start a row-17", "drain a", "stop a removed", "depart a row-17 deselected"}},
		"it has a new row": {directory(map[string]string{"a": "row-18"}), []string{"depart a row-17 replaced", "start a row-18"}},
		"it is deleted": {lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
			sink.Remove("a", lifecycle.Deleted)
			return nil
		}), []string{"depart a row-17 deleted"}},
		"another source lists it": {
			resolver.New(directory(nil), directory(map[string]string{"a": "other"})), []string{"start a other"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.unlabel("a", "1")
				w.served(directory(map[string]string{"a": "row-17"}))
				w.start(test.after)
				w.noted(test.want...)
			})
		})
	}
}

func TestARecordProvesWhatAWatchHasMissed(t *testing.T) {
	for name, test := range map[string]struct {
		noRecords bool
		want      []string
	}{
		"with records": {false, []string{"stop a removed gone", "depart a 1 deleted", "stop b replaced gone", "depart b 2 replaced", "start b 3"}},
		"without":      {true, []string{"stop a removed", "depart a 1 deselected", "stop b restarted", "start b 3"}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.noRecords = test.noRecords
				w.label("a", "1")
				w.label("b", "2")
				p := w.start()
				w.news()
				p.namespaces.Lag(true)
				w.delete("a")
				w.label("b", "3")
				w.Compact()
				p.namespaces.Lag(false)
				assert.SameItems(t, test.want, w.news())
			})
		})
	}
}

func TestTheReasonIsWorkedOutBeforeEachAttempt(t *testing.T) {
	for name, test := range map[string]struct {
		leave, change func(*world)
		want          []string
	}{
		"deleted, then created again": {
			func(w *world) { w.delete("a") }, func(w *world) { w.label("a", "2") }, []string{"depart a 1 replaced", "start a 2"},
		},
		"deleted, then back as it was": {
			func(w *world) { w.delete("a") }, func(w *world) { w.label("a", "1") }, []string{"depart a 1 deselected", "start a 1"},
		},
		"deselected, then deleted": {
			func(w *world) { w.unlabel("a", "1") }, func(w *world) { w.delete("a") }, []string{"depart a 1 deleted"},
		},
	} {
		for _, restarts := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				inWorld(t, func(t *testing.T, w *world) {
					w.label("a", "1")
					w.fail("depart", errBoom)
					p := w.start()
					test.leave(w)
					w.news()
					if restarts {
						p.stop()
					}
					test.change(w)
					if restarts {
						w.start()
					}
					w.noted()
					w.heal()
					w.noted(test.want...)
				})
			})
		}
	}
}

func TestADeletionDuringDepartedIsReportedToo(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		w.fault("depart", func(context.Context, string) error {
			w.delete("a")
			time.Sleep(time.Second)
			return nil
		})
		w.start()
		w.unlabel("a", "1")
		w.noted("start a 1", "drain a", "stop a removed", "depart a 1 deselected", "depart a 1 deleted")
	})
}

func TestATerminatingNamespaceIsServedUntilItIsGone(t *testing.T) {
	for _, when := range []string{"serving", "draining", "down"} {
		t.Run(when, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.label("a", "1")
				w.fault("drain", untilDone)
				p := w.start()
				switch when {
				case "draining":
					w.unlabel("a", "1")
				case "down":
					p.stop()
				}
				w.news()
				terminating := namespace("a", "1", "no")
				terminating.DeletionTimestamp = &metav1.Time{Time: time.Now()}
				w.Put(terminating)
				if when == "down" {
					p = w.start()
					w.noted("start a 1")
				}
				assert.Equal(t, nil, w.newsAfter(2*time.Hour))
				assert.Equal(t, []any{lifecycle.Active, false}, []any{p.status("a").Phase, p.status("a").Draining})
				w.delete("a")
				w.noted("stop a removed gone", "depart a 1 deleted")
			})
		})
	}
}

func TestAPinnedKeyThatHasANewHolderInheritsNothing(t *testing.T) {
	for isStandby, want := range map[bool][]string{false: {"depart a 1 replaced", "start a 2"}, true: nil} {
		inWorld(t, func(t *testing.T, w *world) {
			w.label("a", "1")
			w.served(resolver.Static("a"))
			w.label("a", "2")
			w.lifecycle.Standby = isStandby
			p := newProcess[string](w)
			p.namespaces.Fail(errBoom)
			p.run(p.offboard(resolver.New(resolver.Static("a", "b"), p.labelled(w.selector))))
			assert.Equal(t, []string{"start b"}, w.newsAfter(5*time.Second))

			p.namespaces.Fail(nil)
			w.noted(want...)
		})
	}
}

func TestAPinnedKeyWaitsOnlyAMinuteForTheSourceOfItsHolder(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		w.served(resolver.Static("a"))
		p := newProcess[string](w)
		p.namespaces.Fail(errBoom)
		p.run(p.offboard(resolver.New(resolver.Static("a"), p.labelled(w.selector))))
		assert.Equal(t, nil, w.newsAfter(59*time.Second))
		assert.Equal(t, []string{"start a 1"}, w.newsAfter(2*time.Second))
	})
}

// written returns the record that a replica in the same cluster writes for a.
func (w *world) written(uid string) *corev1.ConfigMap {
	w.label("a", uid)
	w.served()
	return w.records()[0]
}

func TestAPinnedKeyThatLosesItsLabelWhileItIsRecordedCanBeProvenGone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		p := newProcess[string](w)
		p.store.Intercept(func(_ context.Context, r memserver.Request) error {
			if r.IsWrite() {
				w.unlabel("a", "1")
				time.Sleep(time.Second)
			}
			return nil
		})
		// The label is heard of first, so that the record names its holder from the outset.
		pinned := lifecycle.SourceFunc[string](func(ctx context.Context, sink lifecycle.Sink[string]) error {
			time.Sleep(time.Millisecond)
			return resolver.Static("a").Run(ctx, sink)
		})
		p.run(p.offboard(resolver.New(pinned, p.labelled(w.selector))))
		w.noted("start a 1")
		p.stop()
		w.news()

		w.delete("a")
		w.start(resolver.Static("a"))
		w.noted("depart a 1 deleted", "start a")
	})
}

func TestAReplicaWhoseWatchLagsBelievesTheRecord(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		w.lifecycle.Standby = true
		lagging := w.start()
		lagging.namespaces.Lag(true)
		w.noted("start a 1")
		w.lifecycle.Standby = false
		w.written("2")

		go lagging.lc.Lead(t.Context())
		assert.Equal(t, nil, w.newsAfter(time.Hour))
		assert.Equal(t, "2", w.records()[0].Data["version"])
		lagging.namespaces.Lag(false)
		w.noted("stop a removed gone", "start a 2")
	})
}

func TestARecordThatTheSourceHasNotCaughtUpWithIsNoDeparture(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		source := &puppet{}
		w.start(source)
		source.Synced()
		w.Put(recordOfA(released()["serving"])) // by a replica whose source is ahead
		source.Report(errBoom)
		assert.Equal(t, nil, w.newsAfter(time.Hour))
		source.Add("a", "1")
		w.noted("start a 1")
	})
}

func TestDoubtHoldsUpOnlyTheKeysThatItConcerns(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		source := &puppet{}
		p := w.start(source)
		for _, key := range []string{"doubted", "deleted", "other"} {
			source.Add(key, "")
		}
		source.Synced()
		w.news()
		source.Report(errors.New("a notice"))
		source.Unsure(func(key string) bool { return key != "other" })
		source.Remove("doubted", lifecycle.Deselected)
		source.Remove("other", lifecycle.Deselected)
		source.Remove("deleted", lifecycle.Deleted)
		assert.SameItems(t, []string{
			"stop deleted removed gone", "depart deleted deleted", "drain other", "stop other removed", "depart other deselected",
		}, w.newsAfter(2*time.Hour))
		assert.ErrorContains(t, p.status("doubted").Err, "cannot tell")
		source.Unsure(nil)
		w.noted("drain doubted", "stop doubted removed", "depart doubted deselected")
	})
}

func TestASourceThatNeverSyncsHoldsUpNoStartAndNoDeletion(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("deleted", "1")
		w.label("unlabelled", "2")
		w.served()
		w.delete("deleted")
		w.unlabel("unlabelled", "2")
		w.label("new", "3")
		dead := w.Connect()
		dead.Fail(errBoom)
		p := w.start(resolver.Namespaces(dead.Namespaces(), "other"))
		assert.SameItems(t, []string{"depart deleted 1 deleted", "start new 3"}, w.newsAfter(time.Hour))
		assert.Equal(t, lifecycle.Unknown, p.lc.Desire("unlabelled"))
		dead.Fail(nil)
		w.noted("start unlabelled 2", "drain unlabelled", "stop unlabelled removed", "depart unlabelled 2 deselected")
	})
}

func TestAKeyThatASourceHandsOverDoesNotDepart(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		source := &puppet{}
		w.start(source)
		source.Add("a", "1")
		source.Synced()
		w.noted("start a 1")
		<-source.Remove("a", lifecycle.HandedOver)
		assert.Equal(t, []string{"stop a handed over"}, w.newsAfter(time.Hour))
		assert.Equal(t, 1, len(memserver.All[*corev1.ConfigMap](w.Server)))
	})
}

func TestAWatchThatLagsHidesNoProof(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		w.label("b", "2")
		other := w.Connect()
		p := w.start(resolver.Namespaces(other.Namespaces(), "other"))
		w.news()
		other.Lag(true)
		p.namespaces.Lag(true)
		w.delete("a")
		w.label("c", "3")
		w.Compact()
		p.namespaces.Lag(false)
		assert.SameItems(t, []string{"stop a removed gone", "depart a 1 deleted", "start c 3"}, w.news())
		w.unlabel("c", "3")
		w.noted("drain c", "stop c removed", "depart c 3 deselected")
	})
}

func TestARestoredClusterCannotConfirmAnAbsence(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.lifecycle.Standby = true
		lagging := w.start()
		lagging.namespaces.Lag(true)
		lagging.store.Lag(true)
		w.lifecycle.Standby = false
		record := w.written("1")
		w.Rebuild()
		w.Put(record) // as if the records were in another cluster
		lagging.store.Lag(false)
		go lagging.lc.Lead(t.Context())
		assert.Equal(t, nil, w.newsAfter(time.Hour))
	})
}

func TestAWatchOfALostClusterOverwritesNoRecord(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		w.lifecycle.Standby = true
		lagging := w.start()
		lagging.namespaces.Lag(true)
		w.Rebuild()
		w.lifecycle.Standby = false
		w.written("2")
		go lagging.lc.Lead(t.Context())
		assert.Equal(t, nil, w.newsAfter(time.Hour))
		w.delete("a")
		lagging.namespaces.Lag(false)
		w.noted("stop a removed", "depart a 2 deleted")
	})
}
