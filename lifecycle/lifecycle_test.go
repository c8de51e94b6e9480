package lifecycle_test

import (
	"context"
	"slices"
	"testing"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

type binder struct {
	lifecycle.Funcs[string]
	bound []*lifecycle.Lifecycle[string]
}

func (b *binder) Bind(l *lifecycle.Lifecycle[string]) {
	if !l.Health().Running { // would deadlock if Bind ran under the lock
		b.bound = append(b.bound, l)
	}
}

func TestRegisterRefusesBadInput(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		ok := &binder{}
		assert.NoError(t, r.Register("s", ok))
		fails(t, r.Register("s", ok), nil, `"s"`, "duplicate")
		fails(t, r.Register("", ok), nil, "name is empty")
		fails(t, r.Register("t", ok, "s", "missing"), nil, `unknown subscriber "missing"`)
		fails(t, r.Register("t", ok, "t"), nil, `unknown subscriber "t"`)
		for _, s := range []lifecycle.Subscriber[string]{nil, lifecycle.StartFunc[string](nil), (*binder)(nil)} {
			fails(t, r.Register("t", s), nil, "subscriber is nil")
		}
		r.run(nil)
		fails(t, r.Register("t", ok), nil, "before Run")
		assert.Equal(t, true, slices.Equal(ok.bound, []*lifecycle.Lifecycle[string]{r.Lifecycle}))
		r.add("a")
		assert.Equal(t, 1, len(r.in("a", lifecycle.Active).Subscribers))
		r.remove("a")
	})
}

func TestRunRefusesBadOptionsAndReleasesWaiters(t *testing.T) {
	for field, opts := range map[string]lifecycle.Options{
		"Removal":             {Removal: 7},
		"StartTimeout":        {StartTimeout: -1},
		"StopTimeout":         {StopTimeout: -1},
		"ShutdownTimeout":     {ShutdownTimeout: -1},
		"MaxConcurrentStarts": {MaxConcurrentStarts: -1},
	} {
		t.Run(field, func(t *testing.T) {
			withRig(t, opts, func(t *testing.T, r *rig) {
				r.journaled("s", nil)
				added := async(func() error { return r.Add(t.Context(), "a") })
				blocked(t, added)
				fails(t, r.Run(t.Context(), nil), nil, "Options."+field)
				fails(t, <-added, lifecycle.ErrShutdown)
				r.noted()
			})
		})
	}
}

func TestSecondRunFailsAndLeavesTheFirstAlone(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.run(nil)
		fails(t, r.Run(t.Context(), nil), nil, "twice")
		r.add("a")
		assert.NoError(t, r.shutdown())
		fails(t, r.Run(t.Context(), nil), nil, "twice")
	})
}

func TestEmptyKeyIsRefused(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		fails(t, r.Add(t.Context(), ""), nil, "empty")
		fails(t, r.Remove(t.Context(), ""), nil, "empty")
		type cluster string
		fails(t, lifecycle.New[cluster](lifecycle.Options{}).Add(t.Context(), ""), nil, "empty")
		r.runSourced().Add("", "")
		fails(t, r.Health().SourceErr, nil, "empty")
		assert.Equal(t, nil, r.Desired())
	})
}

func TestAddBeforeRunWaitsForItAndForLaterSubscribers(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		added := async(func() error { return r.Add(t.Context(), "a") })
		blocked(t, added)
		r.journaled("s", nil)
		r.noted()
		r.run(nil)
		assert.NoError(t, <-added)
		r.noted("start s a")
	})
}

func TestRunRefusesASourceAfterAdd(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		added := async(func() error { return r.Add(t.Context(), "a") })
		blocked(t, added)
		fails(t, r.Run(t.Context(), sourceFunc(func(context.Context, lifecycle.Sink[string]) error { return nil })), lifecycle.ErrSourceOwned)
		fails(t, <-added, lifecycle.ErrShutdown)
	})
}
