package resolver_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestManualKeysComeAndGoAlsoBeforeRunAndUnderTrackOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var manual resolver.Manual[string]
		assert.NoError(t, errors.Join(manual.Add("a"), manual.Add("withdrawn")))
		manual.Remove("withdrawn")
		r := run(t, lifecycle.TrackOnly, &manual)
		r.expect("start a")
		assert.NoError(t, manual.Add("b"))
		manual.Remove("a")
		assert.Equal(t, []string{"b"}, r.Snapshot())
		r.expect("start b", "stop a: removed")
		r.Snapshot()[0] = "scribble"
		r.expectLive("b")
	})
}

func TestSubscribersMayChangeAManualSourceOfStructKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type tenant struct{ Cluster, Namespace string }
		var manual resolver.Manual[tenant]
		live := resolver.New(&manual, resolver.Static(tenant{"east", "pinned"}))
		lc := lifecycle.New[tenant](lifecycle.Options{})
		assert.NoError(t, lc.Register("s", lifecycle.Funcs[tenant]{Add: func(_ context.Context, key tenant) error {
			if key.Cluster != "old" {
				return nil
			}
			manual.Remove(key)
			return manual.Add(tenant{"new", key.Namespace})
		}}))

		go func() { assert.Equal(t, nil, lc.Run(t.Context(), live)) }()
		assert.NoError(t, manual.Add(tenant{"old", "a"}))
		assert.NoError(t, lc.WaitSettled(t.Context()))
		assert.Equal(t, 2, len(live.Snapshot()))
		assert.Equal(t, true, live.Has(tenant{"new", "a"}) && live.Has(tenant{"east", "pinned"}))
	})
}
