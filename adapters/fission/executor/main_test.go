package executor_test

import (
	"context"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rig struct {
	*fixture.Cluster
	t      *testing.T
	shared *executor.Shared
	lc     *lifecycle.Lifecycle[string]
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Cluster: fixture.New(t), t: t, lc: lifecycle.New[string](lifecycle.Options{})}
		var err error
		r.shared, err = executor.NewShared(r.Fission(), fission.Settings{})
		assert.NoError(t, err)
		test(t, r)
	})
}

// background runs f until the test ends.
func background(t *testing.T, f func(context.Context) error) {
	done := make(chan error)
	go func() { done <- f(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	synctest.Wait()
}

func (r *rig) run(source lifecycle.Source[string]) {
	background(r.t, func(ctx context.Context) error { return r.lc.Run(ctx, source) })
}
