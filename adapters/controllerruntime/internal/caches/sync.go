package caches

import (
	"context"
	"math"
	"time"

	"github.com/tenure/tenure/informerset"
)

const (
	// progressInterval is how long a first sync may go without progress. A controller has 2 minutes
	// for two such waits, and each takes two intervals if a namespace hangs.
	progressInterval = 15 * time.Second
	// authorizationTimeout is how long a refusal may take. The server checks rights first, so a
	// request that has had no answer for this long is taken to be allowed.
	authorizationTimeout = 10 * time.Second
)

// awaitAttempts blocks until each initial namespace has failed once, or has synced and been
// received by the handlers. It reports false if ctx ends first.
func (inf *Informer) awaitAttempts(ctx context.Context, handlers map[*part]*informerset.Registration) bool {
	if !inf.cache.started.Wait(ctx, nil) {
		return false
	}
	if parts := inf.parts.Load(); parts != nil && parts.tenants != nil {
		if err := inf.cache.group.lifecycle.WaitReady(ctx); err != nil {
			return false
		}
	}
	waitWhileProgressing(ctx, handlers)
	return ctx.Err() == nil
}

// awaitWhole blocks until a kind that is watched in the whole cluster has synced and been
// received, since its failure is no one tenant's. It reports false if ctx ends first.
func (inf *Informer) awaitWhole(ctx context.Context, handlers map[*part]*informerset.Registration) bool {
	parts := inf.parts.Load()
	if inf.isOptional() || parts.whole == nil {
		return true
	}
	isSynced := func() bool { return parts.whole.readError(clusterKey) == nil }
	if err := inf.cache.group.pinnedSynced.Await(ctx, isSynced); err != nil {
		return false
	}
	return handlers[parts.whole].Wait(ctx) == nil
}

// waitWhileProgressing blocks until the handlers have received each namespace that has not failed, or
// ctx ends. It gives up once an interval passes in which no further namespace syncs. Otherwise one
// that hangs would make a controller time out, which ends the manager.
func waitWhileProgressing(ctx context.Context, handlers map[*part]*informerset.Registration) {
	before := math.MaxInt
	for {
		round, cancel := context.WithTimeout(ctx, progressInterval)
		for _, handler := range handlers {
			// The error of a namespace that has failed is in the Lifecycle's status.
			_ = handler.Wait(round)
		}
		timedOut := round.Err() != nil && ctx.Err() == nil
		cancel()
		if !timedOut {
			return
		}
		unsynced := 0
		for part := range handlers {
			_, missing := part.view.ListSynced()
			unsynced += len(missing)
		}
		if unsynced > 0 && unsynced >= before {
			return
		}
		before = unsynced
	}
}

// awaitFirstSync releases inf.tried and then inf.synced. It blocks until then, or until the Informer
// stops.
func (inf *Informer) awaitFirstSync() {
	// The waits go by what a handler has received, so each part gets one that does nothing.
	probes := map[*part]*informerset.Registration{}
	if parts := inf.parts.Load(); parts != nil {
		for _, part := range parts.all {
			probes[part] = part.view.Handle(func(context.Context, Event) {})
			defer probes[part].Remove()
		}
	}
	if !inf.awaitAttempts(inf.ctx, probes) {
		return
	}
	inf.tried.Release()
	if inf.awaitWhole(inf.ctx, probes) {
		inf.synced.Release()
	}
}
