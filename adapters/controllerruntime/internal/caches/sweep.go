package caches

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	sweepEvery   = time.Second
	sweepWorkers = 4
	// doubtAfter is when the server is asked whether a barrier waits for something that will not
	// come, as after a restore of etcd. That leaves time for an answer before reads fail.
	doubtAfter = writePatience / 2
	// forgetAfter is longer than a silent watch or a start lasts, so a later list has been made.
	forgetAfter = 15 * time.Minute
)

var errUnseenWrite = errors.New("the watch has yet to bring a write, so reads that must see it fail")

// sweep has status say so while a write is overdue. In a tenant that is its holdup. Elsewhere it is
// the root's trouble, as the queue reports and retries the error.
func (g *Group) sweep(ctx context.Context, p place) error {
	err := g.removeBarriers(ctx, p)
	if p.part != p.parts.tenants {
		return err
	}
	g.lifecycle.ReportHoldup(p.namespace, "reads of "+p.part.resource, err)
	if err != nil {
		g.sweeps.AddAfter(p, writePatience)
	}
	return nil
}

// removeBarriers removes those that no read has.
func (g *Group) removeBarriers(ctx context.Context, p place) error {
	if !p.isWatched() {
		p.part.barriers.drop(p.namespace)
		return nil
	}
	var pending []pendingWrite
	p.part.barriers.each(p.object(""), func(object client.ObjectKey, b barrier) {
		pending = append(pending, pendingWrite{place: p, name: object.Name, barrier: b})
	})
	var isStuck bool // one answer is enough to show that the watch is behind
	var isPending, isOverdue bool
	for _, w := range pending {
		verdict, age := w.look(), time.Since(w.at)
		isBlocking := verdict == mustWait || verdict == mustAsk
		switch {
		case verdict == passed:
		case verdict == lingers && age >= writePatience, verdict == unreadable && age >= forgetAfter:
			w.lift()
		case isBlocking && age >= doubtAfter && !isStuck && w.isMoot(ctx, age):
			w.lift()
		default:
			isPending = true
			isStuck = isStuck || isBlocking && age >= doubtAfter
			isOverdue = isOverdue || isBlocking && age >= writePatience
		}
	}
	if isOverdue {
		return errUnseenWrite
	}
	if isPending {
		g.sweeps.AddAfter(p, sweepEvery)
	}
	return nil
}

// isMoot reports whether the store already has what the server has.
func (w *pendingWrite) isMoot(ctx context.Context, age time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, doubtAfter)
	defer cancel()
	answer, err := w.place.ask(ctx, w.name)
	revision := w.place.revision()
	held, unread := w.place.held(w.name)
	switch {
	case err != nil || unread != nil || answer.isFound != (held != nil):
		return false
	case answer.isFound:
		return answer.revision <= revision
	}
	// The watch may yet bring a version that this process has since deleted.
	return !w.mayBeGone && w.leaves == 0 || age >= forgetAfter
}

// dropBarriers follows a tenant's stop.
func (g *Group) dropBarriers(namespace string) {
	for k := range g.informers {
		if p := k.parts.Load(); p != nil && p.tenants != nil && p.tenants.barriers.drop(namespace) {
			g.sweeps.Add(place{k, p, p.tenants, namespace}) // this clears its status
		}
	}
}
