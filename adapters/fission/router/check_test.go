package router_test

import (
	"context"
	"testing"

	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

// visited is a router that gets a request after each start.
type visited struct {
	*router.HTTPTriggerSet
	visit func()
}

func (v visited) Start(ctx context.Context, s *lifecycle.Scope[string]) error {
	err := v.HTTPTriggerSet.Start(ctx, s)
	if ctx.Err() == nil {
		s.Go(func(ctx context.Context) error {
			if s.Lifecycle().WaitReady(ctx) == nil {
				v.visit()
			}
			return nil
		})
	}
	return err
}

func TestTheRouterLeavesNothingBehind(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.route("a", "f", "relativeurl: /f, methods: [GET]")
		lifecycletest.Check(t, "a", visited{r.router, func() { r.expect("GET /f", "a/f /") }})
		r.host.Expect(t, "handler a/f", "stopped a: removed", "handler a/f", "stopped a: removed",
			"stopped a: removed", "handler a/f", "stopped a: shutdown")
		r.expect("GET /f", "404")
		assert.Equal(t, true, r.router.IsEmpty(), "the table is empty")
		assert.Equal(t, 0, r.Watches("a"), "open watches")
	})
}
