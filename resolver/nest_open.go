package resolver

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/internal/watchdog"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// Start implements lifecycle.Subscriber. It opens an outer key and runs its inner source in scope.
// It returns once that source has synced, or after nestSyncTimeout.
func (n *nest[O, I]) Start(ctx context.Context, scope *lifecycle.Scope[O]) error {
	if err := n.holdPart(ctx, scope); err != nil {
		return err
	}
	source, err := n.open(scope)
	if err != nil {
		return err
	}
	if source == nil {
		return lifecycle.Permanent(errors.New("the function given to Nest returned no source"))
	}
	waiting, stopWaiting := context.WithTimeout(ctx, nestSyncTimeout)
	defer stopWaiting()
	slot, err := n.openPart(scope.Key(), claims.ShapeOf(source), stopWaiting)
	if err != nil {
		return lifecycle.Permanent(err)
	}
	scope.Defer(func(ctx context.Context) error { return n.closePart(ctx, scope.Key()) })
	scope.Go(func(ctx context.Context) error {
		err := inner.Run(ctx, source, slot)
		if err != nil {
			// The scope shows the error, so the slot must not show it a second time.
			slot.Report("", nil)
		}
		return err
	})
	// Give up the start slot, so that a source that does not answer delays no other outer key.
	watchdog.Yield(ctx)
	<-waiting.Done()
	return nil
}

// holdPart keeps the key's part until the scope's last cleanup, so that a handover waits for that.
func (n *nest[O, I]) holdPart(ctx context.Context, scope *lifecycle.Scope[O]) error {
	n.outer.Lock()
	defer n.outer.Unlock()
	// If the key has been stopped meanwhile, its handover may be over already.
	if err := ctx.Err(); err != nil {
		return err
	}
	p := n.part(scope.Key())
	p.hasScope = true
	scope.Defer(func(context.Context) error {
		n.outer.Lock()
		defer n.outer.Unlock()
		p.hasScope = false
		p.review()
		return nil
	})
	return nil
}

// openPart gives an outer key a new Space, and returns the slot in it for an inner source of the
// shape within. onSync is called, with the lock held and perhaps more than once, when that source
// has synced.
func (n *nest[O, I]) openPart(key O, within shape, onSync func()) (*claims.Node[I], error) {
	n.outer.Lock()
	defer n.outer.Unlock()
	if err := n.node.InnerRefusal(within); err != nil {
		return nil, err
	}
	p := n.part(key)
	h := &innerHost[O, I]{part: p, onSync: onSync}
	h.space = claims.NewInnerSpace(n.node, h, keys.Check[I])
	p.inner = h.space
	p.touchAll(p.allKeys())
	return p.inner.Root(), nil
}

// closePart is the cleanup that undoes openPart, and runs after the inner source has returned. It
// stops the nested keys, and blocks until they have stopped. If ctx ends first it fails, and the
// private Lifecycle calls it again.
func (n *nest[O, I]) closePart(ctx context.Context, key O) error {
	n.outer.Lock()
	defer n.outer.Unlock()
	p := n.part(key)
	known := p.allKeys()
	p.inner = nil
	n.report(key, p.name, sourceTopic, nil)
	p.touchAll(known)

	hasStopped := func() bool { return p.running == 0 }
	err := p.stopped.Await(ctx, n.outer, hasStopped)
	if err != nil && signals.IsClosed(n.shutdown) {
		// A cleanup is not retried during shutdown, so this call must wait for as long as it takes.
		err = p.stopped.Await(context.WithoutCancel(ctx), n.outer, hasStopped)
	}
	if err != nil {
		return fmt.Errorf("%v has not stopped: %w", p.anyRunning(), err)
	}
	return nil
}
