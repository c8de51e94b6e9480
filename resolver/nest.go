package resolver

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/internal/watchdog"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// nestPatience is how long an inner source that does not answer may delay the first sync.
const nestPatience = 5 * time.Second

const forEver = 100 * 365 * 24 * time.Hour

// Nested is a key of [Nest], such as a namespace in a cluster.
type Nested[O, I comparable] struct {
	Outer O
	Inner I
}

// String returns "outer/inner".
func (n Nested[O, I]) String() string { return fmt.Sprintf("%v/%v", n.Outer, n.Inner) }

// Nest returns a source that runs another for each key of outer, such as the labelled
// namespaces of each cluster. open is retried as a subscriber's Start is, and what it
// gives to its scope outlives that key's nested keys. None of them starts without it.
//
// A nested key is unknown, not absent, until its inner source has synced. That delays
// the other keys not at all, and the first sync by at most five seconds. When an outer
// key gets a new version, its nested keys stop with lifecycle.CauseRestarted, and start
// again once all of them have stopped. When it leaves, they are Deselected: only their
// own source can say that they are gone. open and its cleanups have the default
// deadlines of lifecycle.Options.
func Nest[O, I comparable](outer lifecycle.Source[O], open func(scope *lifecycle.Scope[O]) (lifecycle.Source[I], error)) lifecycle.Source[Nested[O, I]] {
	return newSource("nest", claims.Nested(claims.ShapeOf(outer)), func(ctx context.Context, node *claims.Node[Nested[O, I]]) error {
		if outer == nil || open == nil {
			return errors.New("a nil source or function was given to Nest")
		}
		n := &nest[O, I]{node: node, open: open, shutdown: ctx.Done(), parts: map[O]*part[O, I]{}, outerSynced: make(chan struct{})}
		return n.run(ctx, outer)
	})
}

// A nest is the rule of a Nest, and the subscriber that opens its outer keys. Those run on
// a Lifecycle of their own, which gives them scopes and retries.
//
// The lock of the tree of claims guards it, and is taken before that Lifecycle's.
type nest[O, I comparable] struct {
	node     *claims.Node[Nested[O, I]]
	open     func(*lifecycle.Scope[O]) (lifecycle.Source[I], error)
	shutdown <-chan struct{}

	outer       *claims.Space[O]
	outerSynced chan struct{}
	opener      *claims.Node[O] // the Sink of the outer keys' Lifecycle
	parts       map[O]*part[O, I]
	doubts      int // parts that may lack keys
}

// run blocks until ctx ends or outer fails, and every outer key has closed.
func (n *nest[O, I]) run(ctx context.Context, outer lifecycle.Source[O]) error {
	outers := lifecycle.New[O](lifecycle.Options{ShutdownTimeout: forEver}) // the user's Lifecycle has the real one
	if err := outers.Register("source", n); err != nil {
		return err
	}
	outers.Observe(n.showFailure)

	var syncing sync.WaitGroup
	defer syncing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return outers.Run(ctx, lifecycle.SourceFunc[O](func(ctx context.Context, sink lifecycle.Sink[O]) error {
		n.opener = claims.Sink[O](sink).Node()
		n.opener.Trust()
		n.outer = claims.NewInnerSpace(n.node, outerHost[O, I]{n}, keys.Check[O])
		n.node.Wrap(0, func([]*claims.Node[Nested[O, I]]) claims.Hooks[Nested[O, I]] {
			return claims.Hooks[Nested[O, I]]{Claim: n.claim, Notice: n.notice, OwnSync: true, Parts: n}
		})
		syncing.Go(func() { n.awaitSync(ctx, outers) })
		return inner.Run(ctx, outer, n.outer.Root())
	}))
}

// awaitSync says that the Nest has synced once each initial outer key has synced, has
// failed or has run out of patience.
func (n *nest[O, I]) awaitSync(ctx context.Context, outers *lifecycle.Lifecycle[O]) {
	select {
	case <-n.outerSynced:
	case <-ctx.Done():
		return
	}
	n.opener.Synced()
	patient, cancel := context.WithTimeout(ctx, nestPatience)
	defer cancel()
	if err := outers.WaitReady(patient); !errors.Is(err, lifecycle.ErrShutdown) && ctx.Err() == nil {
		n.node.Synced()
	}
}

// showFailure reports an outer key that cannot be opened or closed.
func (n *nest[O, I]) showFailure(e lifecycle.Event[O]) {
	name := fmt.Sprint(e.Key)
	n.outer.Lock()
	defer n.outer.Unlock()
	if e.Subscriber != "" {
		n.report(e.Key, name, openTopic, e.New.Err)
		return
	}
	if e.New.Phase != lifecycle.Stopped {
		return
	}
	n.report(e.Key, name, openTopic, nil)
	if p := n.parts[e.Key]; p == nil || !p.opened {
		n.node.Tell(claims.News{Source: name, HasLeft: true})
	}
}

// Start opens an outer key, and returns once its source has synced or is overdue.
func (n *nest[O, I]) Start(ctx context.Context, scope *lifecycle.Scope[O]) error {
	if err := n.count(ctx, scope); err != nil {
		return err
	}
	source, err := n.open(scope)
	if err != nil {
		return err
	} else if source == nil {
		return lifecycle.Permanent(errors.New("the function given to Nest returned no source"))
	}
	waiting, synced := context.WithTimeout(ctx, nestPatience)
	defer synced()
	slot, err := n.openPart(scope.Key(), claims.ShapeOf(source), synced)
	if err != nil {
		return lifecycle.Permanent(err)
	}
	scope.Defer(func(ctx context.Context) error { return n.closePart(ctx, scope.Key()) })
	scope.Go(func(ctx context.Context) error {
		err := inner.Run(ctx, source, slot)
		if err != nil {
			slot.Report("", nil) // the scope shows the error, and would otherwise show it twice
		}
		return err
	})
	watchdog.Yield(ctx)
	<-waiting.Done()
	return nil
}

// count keeps the key's part until the scope's last cleanup, for a handover to wait for.
func (n *nest[O, I]) count(ctx context.Context, scope *lifecycle.Scope[O]) error {
	n.outer.Lock()
	defer n.outer.Unlock()
	if err := ctx.Err(); err != nil { // the handover may be over already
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

// closePart stops the nested keys, and blocks until they have. The inner source has
// returned. If ctx ends first, it is called again.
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
	if err != nil && signals.IsClosed(n.shutdown) { // there would be no retry
		err = p.stopped.Await(context.WithoutCancel(ctx), n.outer, hasStopped)
	}
	if err != nil {
		return fmt.Errorf("%v has not stopped: %w", p.anyRunning(), err)
	}
	return nil
}
