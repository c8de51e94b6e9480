package caches

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	sweepInterval = time.Second
	sweepWorkers  = 4
	// verifyAfter is when the server is asked whether a barrier waits for something that will not
	// come, as after a restore of etcd. That leaves time for an answer before reads fail.
	verifyAfter = writeTimeout / 2
	// forgetAfter is longer than a silent watch or a start lasts, so a later list has been made.
	forgetAfter = 15 * time.Minute
)

var errUnseenWrite = errors.New("the watch has yet to bring a write, so reads that must see it fail")

// sweep has status say so while a write is overdue. In a tenant that is its holdup. Elsewhere it is
// the root's trouble, as the queue reports and retries the error.
func (g *Group) sweep(ctx context.Context, p Collection) error {
	err := g.removeBarriers(ctx, p)
	if p.part != p.parts.tenants {
		return err
	}
	g.lifecycle.ReportHoldup(p.namespace, "reads of "+p.part.resource, err)
	if err != nil {
		g.sweeps.AddAfter(p, writeTimeout)
	}
	return nil
}

// removeBarriers removes those that no read has.
func (g *Group) removeBarriers(ctx context.Context, p Collection) error {
	if !p.isWatched() {
		p.part.barriers.drop(p.namespace)
		return nil
	}
	var pending []pendingWrite
	p.part.barriers.each(p.object(""), func(object client.ObjectKey, b barrier) {
		pending = append(pending, pendingWrite{collection: p, name: object.Name, barrier: b})
	})
	var isStuck bool // one answer is enough to show that the watch is behind
	var isPending, isOverdue bool
	for _, w := range pending {
		verdict, age := w.look(), time.Since(w.at)
		isBlocking := verdict == mustWait || verdict == mustAsk
		switch {
		case verdict == passed:
		case verdict == passedForNow && age >= writeTimeout, verdict == unreadable && age >= forgetAfter:
			w.removeBarrier()
		case isBlocking && age >= verifyAfter && !isStuck && w.storeMatchesServer(ctx, age):
			w.removeBarrier()
		default:
			isPending = true
			isStuck = isStuck || isBlocking && age >= verifyAfter
			isOverdue = isOverdue || isBlocking && age >= writeTimeout
		}
	}
	if isOverdue {
		return errUnseenWrite
	}
	if isPending {
		g.sweeps.AddAfter(p, sweepInterval)
	}
	return nil
}

// storeMatchesServer reports whether the store already has what the server has.
func (w *pendingWrite) storeMatchesServer(ctx context.Context, age time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, verifyAfter)
	defer cancel()
	answer, err := w.collection.ask(ctx, w.name)
	revision := w.collection.revision()
	cached, unread := w.collection.cached(w.name)
	switch {
	case err != nil || unread != nil || answer.isFound != (cached != nil):
		return false
	case answer.isFound:
		return answer.revision <= revision
	}
	// The watch may yet bring a version that this process has since deleted.
	return !w.mayBeGone && w.leaves == 0 || age >= forgetAfter
}

// dropBarriers follows a tenant's stop.
func (g *Group) dropBarriers(namespace string) {
	for inf := range g.informers {
		if p := inf.parts.Load(); p != nil && p.tenants != nil && p.tenants.barriers.drop(namespace) {
			g.sweeps.Add(Collection{inf, p, p.tenants, namespace}) // this clears its status
		}
	}
}
