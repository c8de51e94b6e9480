package resolver

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// nestSyncTimeout is how long an inner source that does not answer may delay the first sync.
const nestSyncTimeout = 5 * time.Second

// noTimeout stands for no limit, in an option whose zero value means a default.
const noTimeout = 100 * 365 * 24 * time.Hour

// Nested is a key of [Nest], such as a namespace in a cluster.
type Nested[O, I comparable] struct {
	Outer O
	Inner I
}

// String returns "outer/inner".
func (n Nested[O, I]) String() string { return fmt.Sprintf("%v/%v", n.Outer, n.Inner) }

// Nest returns a source that runs an inner source for each key of outer, such as the labelled
// namespaces of each cluster.
//
// open makes the inner source of one outer key, and is retried as a subscriber's Start is. No
// nested key starts before open has succeeded, and the cleanups that open defers run only after
// those keys have all stopped. open and its cleanups have the default deadlines of
// lifecycle.Options.
//
// A nested key is unknown, not absent, until its inner source has synced. That delays the other
// keys not at all, and the first sync by at most five seconds.
//
// When an outer key gets a new version, its nested keys stop with lifecycle.CauseRestarted, and
// start again once all of them have stopped. When it leaves, they are Deselected: only their own
// source can say that they are gone.
func Nest[O, I comparable](
	outer lifecycle.Source[O], open func(scope *lifecycle.Scope[O]) (lifecycle.Source[I], error),
) lifecycle.Source[Nested[O, I]] {
	within := claims.Nested(claims.ShapeOf(outer))
	return newSource("nest", within, func(ctx context.Context, node *claims.Node[Nested[O, I]]) error {
		if outer == nil || open == nil {
			return errors.New("a nil source or function was given to Nest")
		}
		n := &nest[O, I]{
			node:        node,
			open:        open,
			shutdown:    ctx.Done(),
			parts:       map[O]*part[O, I]{},
			outerSynced: make(chan struct{}),
		}
		return n.run(ctx, outer)
	})
}

// A nest is the rule of a Nest, and the subscriber that opens its outer keys. Those keys run on a
// private Lifecycle, which gives them scopes and retries.
//
// The lock of the user's Lifecycle guards the nest and its parts. It is the lock of every
// claims.Space, such as outer, and is taken before the private Lifecycle's.
type nest[O, I comparable] struct {
	node     *claims.Node[Nested[O, I]] // the Nest's own, in the user's Lifecycle
	open     func(*lifecycle.Scope[O]) (lifecycle.Source[I], error)
	shutdown <-chan struct{} // closed when the Nest's context ends

	outer           *claims.Space[O] // holds what the outer source says
	outerSynced     chan struct{}    // closed when that source has synced
	opener          *claims.Node[O]  // tells the private Lifecycle which outer keys to run
	parts           map[O]*part[O, I]
	incompleteParts int // how many parts may lack keys
}

// run blocks until ctx ends or outer fails, and every outer key has closed.
func (n *nest[O, I]) run(ctx context.Context, outer lifecycle.Source[O]) error {
	// It is the user's Lifecycle that limits how long a shutdown may take.
	private := lifecycle.New[O](lifecycle.Options{ShutdownTimeout: noTimeout})
	if err := private.Register("source", n); err != nil {
		return err
	}
	private.Observe(n.showFailure)

	var syncing sync.WaitGroup
	defer syncing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return private.Run(ctx, lifecycle.SourceFunc[O](func(ctx context.Context, sink lifecycle.Sink[O]) error {
		n.opener = claims.Sink[O](sink).Node()
		n.opener.Trust()
		n.outer = claims.NewInnerSpace(n.node, outerHost[O, I]{n}, keys.Check[O])
		n.node.Wrap(0, func([]*claims.Node[Nested[O, I]]) claims.Hooks[Nested[O, I]] {
			return claims.Hooks[Nested[O, I]]{Claim: n.claim, Notice: n.notice, OwnSync: true, Parts: n}
		})
		syncing.Go(func() { n.awaitSync(ctx, private) })
		return inner.Run(ctx, outer, n.outer.Root())
	}))
}

// awaitSync marks the Nest as synced once the outer source has synced, and each initial outer key
// has synced or failed. It waits nestSyncTimeout at most for those keys, and gives up if ctx ends.
func (n *nest[O, I]) awaitSync(ctx context.Context, private *lifecycle.Lifecycle[O]) {
	select {
	case <-n.outerSynced:
	case <-ctx.Done():
		return
	}
	n.opener.Synced()
	waitCtx, cancel := context.WithTimeout(ctx, nestSyncTimeout)
	defer cancel()
	err := private.WaitReady(waitCtx)
	if !errors.Is(err, lifecycle.ErrShutdown) && ctx.Err() == nil {
		n.node.Synced()
	}
}

// showFailure observes the private Lifecycle. It shows in status an outer key that cannot be opened
// or closed, and clears that when the key has stopped.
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
