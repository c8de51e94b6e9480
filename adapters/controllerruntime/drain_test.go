package controllerruntime_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/offboard"
)

// A slowSource keeps its controller's workers from starting.
type slowSource struct{ source.Source }

func (slowSource) WaitForSync(context.Context) error {
	time.Sleep(5 * time.Second)
	return nil
}

func TestADrainReconcilesTheDeletionsThatCameBeforeTheWorkersStarted(t *testing.T) {
	opts := controllerruntime.Options{Finalizers: []string{"example.com/x"}, GracePeriod: time.Millisecond}
	withManager(t, rigOptions{tenants: opts}, func(t *testing.T, r *rig) {
		idle := source.Func(func(context.Context, requestQueue) error { return nil })
		slowly := func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			time.Sleep(time.Second)
			return r.logRequest(ctx, req)
		}
		must(t, r.forConfigMaps().WatchesRawSource(slowSource{idle}).Complete(reconcile.Func(slowly)))
		r.start("a")
		stopped := r.deselect("a")
		r.settle()
		for _, name := range []string{"x", "y", "z"} {
			r.create("a", name)
			r.delete("a", name)
		}
		<-stopped
		r.wantLogged("a/x", "a/y", "a/z")
	})
}

func TestARequestThatHangsDoesNotStallADrain(t *testing.T) {
	opts := rigOptions{tenants: controllerruntime.Options{Finalizers: []string{"example.com/x"}}}
	withManager(t, opts, func(t *testing.T, r *rig) {
		var patches atomic.Int32
		r.server.onRequest = func(req *http.Request) {
			if req.Method != http.MethodPatch {
				return
			}
			count := patches.Add(1)
			if count == 1 {
				<-req.Context().Done()
			}
		}
		r.addController(r.logRequest)
		r.create("a", "x", "example.com/x")
		r.start("a")
		r.deselect("a")
		time.Sleep(time.Minute)
		r.wantPhase("a", lifecycle.Stopped)
		if left := r.server.finalizersOf("a", "x"); patches.Load() != 2 || len(left) > 0 {
			t.Errorf("after %d patches the finalizers are %q", patches.Load(), left)
		}
	})
}

func TestADrainThatIsCalledOffSendsTheObjectsAgain(t *testing.T) {
	// finish is made within the bubble, so that time passes while the drains wait for it.
	var finish chan struct{}
	drain := func(ctx context.Context, _ string) error {
		select {
		case <-finish:
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	withDrain := func(source lifecycle.Source[string]) (lifecycle.Source[string], error) {
		return offboard.New(source, offboard.Options[string]{Drain: drain})
	}
	withCache(t, rigOptions{wrapSource: withDrain}, func(t *testing.T, r *rig) {
		finish = make(chan struct{})
		h := r.addHandler()
		r.start("returns", "leaves")
		r.create("returns", "x")
		r.create("leaves", "y")
		h.wantReceived("add x", "add y")
		r.deselect("returns")
		r.deselect("leaves")
		time.Sleep(time.Minute)
		r.addTenant("returns")
		close(finish)
		h.wantReceived("add x")
	})
}
