package caches

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// sweepInterval is how often the barriers of a collection are checked while it has any.
	sweepInterval = time.Second
	sweepWorkers  = 4
	// verifyAfter is when the server is asked whether a barrier waits for something that will not
	// come, as after a restore of etcd. That leaves time for an answer before reads fail.
	verifyAfter = writeTimeout / 2
	// forgetAfter is when a barrier that cannot be checked is removed. It is longer than a silent
	// watch or a start lasts, so a list that is later than the write has been made by then.
	forgetAfter = 15 * time.Minute
)

var errUnseenWrite = errors.New("the watch has yet to bring a write, so reads that must see it fail")

// sweep is the worker of the queue g.sweeps. It removes the barriers that are no longer needed, and
// shows in status if a write is overdue. In a tenant that is a holdup. Elsewhere sweep returns it as
// an error, which the queue reports in the root scope and retries.
func (g *Group) sweep(ctx context.Context, c Collection) error {
	err := g.removeBarriers(ctx, c)
	if !c.FollowsTenant() {
		return err
	}
	g.lifecycle.ReportHoldup(c.namespace, "reads of "+c.Resource(), err)
	if err != nil {
		g.sweeps.AddAfter(c, writeTimeout)
	}
	return nil
}

// removeBarriers removes the barriers of c that are no longer needed, which would otherwise stay until
// their objects are read. It returns errUnseenWrite if a write is overdue, and otherwise schedules the
// next sweep if any barrier is left.
func (g *Group) removeBarriers(ctx context.Context, c Collection) error {
	if !c.isWatched() {
		c.part.barriers.drop(c.namespace)
		return nil
	}
	var pending []pendingWrite
	c.part.barriers.each(c.object(""), func(object client.ObjectKey, b barrier) {
		pending = append(pending, pendingWrite{collection: c, name: object.Name, barrier: b})
	})
	var isWatchBehind, isPending, isOverdue bool
	for _, w := range pending {
		verdict := w.check()
		if verdict == passed {
			continue
		}
		age := time.Since(w.at)
		canRemove := false
		switch {
		case verdict == passedForNow:
			canRemove = age >= writeTimeout
		case verdict == unreadable:
			canRemove = age >= forgetAfter
		case age >= verifyAfter && !isWatchBehind:
			// One answer is enough to show that the watch is behind, so the server is not asked again
			// then.
			canRemove = w.storeMatchesServer(ctx, age)
			isWatchBehind = !canRemove
		}
		if canRemove {
			w.removeBarrier()
			continue
		}
		isPending = true
		if verdict.blocks() && age >= writeTimeout {
			isOverdue = true
		}
	}
	if isOverdue {
		return errUnseenWrite
	}
	if isPending {
		g.sweeps.AddAfter(c, sweepInterval)
	}
	return nil
}

// storeMatchesServer reports whether the store already has what the server has of the object, so that
// the barrier waits for nothing. It blocks for at most verifyAfter.
func (w *pendingWrite) storeMatchesServer(ctx context.Context, age time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, verifyAfter)
	defer cancel()
	state, err := w.collection.stateOnServer(ctx, w.name)
	if err != nil {
		return false
	}
	revision := w.collection.revision()
	cached, err := w.collection.cached(w.name)
	if err != nil || state.isFound != (cached != nil) {
		return false
	}
	if state.isFound {
		return state.revision <= revision
	}
	// Neither has the object, but the watch may yet bring a version that this process has since
	// deleted.
	mayBeDeletedHere := w.mayBeGone || w.leaves != 0
	return !mayBeDeletedHere || age >= forgetAfter
}

// dropBarriers removes the barriers of a tenant that has stopped.
func (g *Group) dropBarriers(namespace string) {
	for inf := range g.informers {
		parts := inf.parts.Load()
		if parts == nil || parts.tenants == nil {
			continue
		}
		hadAny := parts.tenants.barriers.drop(namespace)
		if hadAny {
			// The sweep clears the tenant's holdup.
			g.sweeps.Add(Collection{informer: inf, parts: parts, part: parts.tenants, namespace: namespace})
		}
	}
}
