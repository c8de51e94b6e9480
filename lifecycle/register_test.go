package lifecycle_test

import (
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
		assertError(t, r.Register("s", ok), nil, `"s"`, "duplicate")
		assertError(t, r.Register("", ok), nil, "name is empty")
		assertError(t, r.Register("t", ok, "s", "missing"), nil, `unknown subscriber "missing"`)
		assertError(t, r.Register("t", ok, "t"), nil, `unknown subscriber "t"`)
		for _, s := range []lifecycle.Subscriber[string]{nil, lifecycle.StartFunc[string](nil), (*binder)(nil)} {
			assertError(t, r.Register("t", s), nil, "subscriber is nil")
		}
		r.run(nil)
		assertError(t, r.Register("t", ok), nil, "before Run")
		assert.Equal(t, true, slices.Equal(ok.bound, []*lifecycle.Lifecycle[string]{r.Lifecycle}))
		r.add("a")
		assert.Equal(t, 1, len(r.assertPhase("a", lifecycle.Active).Subscribers))
		r.remove("a")
	})
}
