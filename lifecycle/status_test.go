package lifecycle_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestStatusShowsTheStateOfEachSubscriber(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("good", func(context.Context, *scope) error { time.Sleep(time.Second); return nil })
		r.register("bad", func(context.Context, *scope) error {
			time.Sleep(2 * time.Second)
			return lifecycle.Permanent(errBoom)
		})
		r.register("waiting", func(context.Context, *scope) error { return nil }, "bad")
		began := time.Now()
		r.runSourced().Add("a", "1")
		time.Sleep(time.Minute)
		failed := lifecycle.State{Phase: lifecycle.Failed, Since: began.Add(2 * time.Second), Failures: 1, Err: errBoom}
		assert.Equal(t, lifecycle.Status[string]{
			State: failed, Key: "a", Version: "1", Desired: true, History: lifecycle.Served,
			Subscribers: []lifecycle.SubscriberStatus{
				{Name: "good", State: lifecycle.State{Phase: lifecycle.Active, Since: began.Add(time.Second)}},
				{Name: "bad", State: failed},
				{Name: "waiting", State: lifecycle.State{Phase: lifecycle.Pending, Since: began}},
			},
		}, r.assertPhase("a", lifecycle.Failed))
	})
}

func TestLoopOverAllMayRemoveKeysAndBreak(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.run(nil)
		r.add("a")
		r.add("b")
		for range r.All() {
			break
		}
		visits := 0
		for range r.All() {
			visits++
			r.remove("a")
			r.remove("b")
		}
		assert.Equal(t, 1, visits)
	})
}

func TestUnknownPhasePrintsItsNumber(t *testing.T) {
	assert.Equal(t, "Phase(-1) Phase(7)", fmt.Sprint(lifecycle.Phase(-1), lifecycle.Stopping+1))
}
