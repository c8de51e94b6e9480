package caches

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	sweepEvery   = time.Second
	sweepWorkers = 4
	// doubtAfter is when the server is asked whether a barrier waits for something that will not
	// come, as after a restore of etcd. That leaves time for an answer before reads fail.
	doubtAfter = writePatience / 2
)

var errUnseenWrite = errors.New("the watch has yet to bring a write, so reads that must see it fail")

// sweep removes the barriers that no read has, and all those of a namespace that has left. Its
// error shows in status, and is retried.
func (g *Group) sweep(ctx context.Context, p place) error {
	var isPending, isStuck, isOverdue bool
	isWatched := p.isWatched()
	for object, b := range p.part.barriers.before(p.keyOf("")) {
		isPassed, _, unread := p.part.look(object, b)
		if isPassed {
			continue
		}
		age := time.Since(b.at)
		isInDoubt := unread == nil && !isStuck && age >= doubtAfter
		// A key that has not synced in this time will begin with a later list.
		isMoot := !isWatched || unread != nil && age >= time.Minute
		if isMoot || isInDoubt && p.agreesWithServer(ctx, object) {
			p.part.barriers.remove(object, b)
			continue
		}
		isPending = true
		isStuck = isStuck || isInDoubt // one answer is enough to show that the watch is behind
		isOverdue = isOverdue || unread == nil && age >= writePatience
	}
	if isOverdue {
		return errUnseenWrite
	}
	if isPending {
		g.sweeps.AddAfter(p, sweepEvery)
	}
	return nil
}

func (p place) agreesWithServer(ctx context.Context, object client.ObjectKey) bool {
	current, err := p.onServer(ctx, object.Name)
	held, unread := p.part.held(object)
	switch {
	case err != nil || unread != nil:
		return false
	case current == nil || held == nil:
		return current == held
	}
	return held.GetResourceVersion() == current.GetResourceVersion()
}

// onServer returns nil if the server has no object of that name which the selectors accept.
func (p place) onServer(ctx context.Context, name string) (client.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, doubtAfter)
	defer cancel()
	opts := selectorsOf(p.part.config)
	opts.FieldSelector = both(opts.FieldSelector, fields.OneTermEqualSelector("metadata.name", name).String())
	remote := Remote{id: p.informer.id, requests: p.parts.requests}
	objs, _, err := remote.request(ctx, p.namespace, p.part.config, opts)
	i := slices.IndexFunc(objs, func(obj client.Object) bool { return obj.GetName() == name })
	if i < 0 {
		return nil, err
	}
	return objs[i], nil
}
