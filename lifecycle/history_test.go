package lifecycle_test

import (
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestWithoutRecordsAKeyHasAHistoryIfItWasInheritedOrASubscriberSaysSo(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		scopes := r.scopes("s")
		sink := r.runSourced()
		has := func(key string, want lifecycle.History) {
			t.Helper()
			assert.Equal(t, want, r.assertPhase(key, lifecycle.Active).History, key)
		}
		sink.Add("boot", "1")
		sink.Elsewhere("taken")
		sink.Synced()
		sink.Add("taken", "")
		has("boot", lifecycle.Served)
		has("taken", lifecycle.Served)
		<-scopes
		<-scopes

		sink.Add("new", "")
		has("new", lifecycle.NeverServed)
		(<-scopes).SetServing(true)
		has("new", lifecycle.ServedHere)

		sink.Add("boot", "2")
		has("boot", lifecycle.NeverServed)
		r.Lead(within(t, time.Second))
		has("boot", lifecycle.Served)
	})
}
