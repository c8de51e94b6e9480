// Package lasting makes contexts that outlast the call that they were made for.
//
// A reconciler may start a loop on its context, which must then live until its tenant stops.
// Each reconcile also needs a context of its own, so that it alone can be cancelled. A child
// of the tenant's context would do both, but would stay in memory until the tenant stopped.
// These contexts are forgotten as soon as nothing uses them.
package lasting

import (
	"context"
	"runtime"
	"sync"
	"unsafe"
	"weak"
)

// A Keeper cancels its contexts when their parents end. The zero value is ready to use.
type Keeper struct {
	mu       sync.Mutex
	families map[<-chan struct{}]*family // by the parent's Done channel
}

// A family is the contexts that have one parent.
type family struct {
	done  <-chan struct{}
	stop  func() bool // stops the wait for the parent's end
	links map[*link]bool
}

// A link is a Keeper's hold on one context. The Keeper's lock guards it.
type link struct {
	families []*family
	// cancel is nil once the context is unreachable. A goroutine may still be blocked on its Done
	// channel, which does not keep the context reachable, so the link then closes the channel itself.
	cancel context.CancelCauseFunc
	// done points to that channel, without keeping it alive.
	done weak.Pointer[byte]
}

// A handle is the context that Outlast returns. Callers and derived contexts hold it, and the Keeper
// does not, so it becomes unreachable when nothing uses the context any more.
type handle struct{ context.Context }

// Outlast returns a context that has the values of ctx. It ends when the returned function is called
// or one of parents ends, but not when ctx does. The caller need not call that function.
//
// A ctx that has a deadline was meant to end, so the result is then an ordinary child of it. So it is
// if ctx has already ended.
func (k *Keeper) Outlast(ctx context.Context, parents ...context.Context) (context.Context, context.CancelCauseFunc) {
	if _, hasDeadline := ctx.Deadline(); hasDeadline || ctx.Err() != nil {
		return context.WithCancelCause(ctx)
	}
	inner, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	done := addressOf(inner.Done())
	l := &link{cancel: cancel, done: weak.Make(done)}
	k.add(l, parents)

	h := &handle{inner}
	runtime.AddCleanup(h, k.weaken, l)
	runtime.AddCleanup(done, k.forget, l)
	return h, func(cause error) { k.end(l, cause) }
}

// add makes l a member of each parent's family.
func (k *Keeper) add(l *link, parents []context.Context) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.families == nil {
		k.families = map[<-chan struct{}]*family{}
	}
	for _, parent := range parents {
		f := k.families[parent.Done()]
		if f == nil {
			f = &family{done: parent.Done(), links: map[*link]bool{}}
			f.stop = context.AfterFunc(parent, func() { k.endFamily(f, context.Cause(parent)) })
			k.families[f.done] = f
		}
		f.links[l] = true
		l.families = append(l.families, f)
	}
}

func (k *Keeper) endFamily(f *family, cause error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for l := range f.links {
		k.endLocked(l, cause)
	}
}

func (k *Keeper) end(l *link, cause error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.endLocked(l, cause)
}

// endLocked cancels l's context, and forgets it. It does nothing for a link that has been unlinked.
// The caller holds k.mu.
func (k *Keeper) endLocked(l *link, cause error) {
	if l.cancel != nil {
		l.cancel(cause)
	} else if done := l.done.Value(); done != nil {
		close(channelAt(done))
	}
	k.unlink(l)
}

// weaken is called by the garbage collector when a context's handle is unreachable. It drops the
// Keeper's only strong reference to the context, so that its channel can be collected too.
func (k *Keeper) weaken(l *link) {
	k.mu.Lock()
	defer k.mu.Unlock()
	l.cancel = nil
}

// forget is called by the garbage collector when a context's channel is unreachable too.
func (k *Keeper) forget(l *link) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unlink(l)
}

// unlink takes l out of its families, and drops those that are then empty. The caller holds k.mu.
func (k *Keeper) unlink(l *link) {
	for _, f := range l.families {
		delete(f.links, l)
		if len(f.links) == 0 && k.families[f.done] == f {
			f.stop()
			delete(k.families, f.done)
		}
	}
	*l = link{}
}

// addressOf returns the pointer that a channel is, because packages weak and runtime take no channels.
func addressOf(c <-chan struct{}) *byte {
	return *(**byte)(unsafe.Pointer(&c)) //nolint:gosec // it is never read through
}

// channelAt is the inverse of addressOf.
func channelAt(p *byte) chan struct{} {
	return *(*chan struct{})(unsafe.Pointer(&p)) //nolint:gosec // p came from addressOf
}
