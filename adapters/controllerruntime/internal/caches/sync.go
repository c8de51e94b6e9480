package caches

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

const (
	// A controller has 2 minutes for two waits, of two rounds each if a namespace hangs.
	progressInterval = 15 * time.Second
	// The server checks rights first, so a request that has no answer for this long has them.
	authorizationTimeout = 10 * time.Second
)

// awaitAttempts blocks until each initial namespace has failed once, or has synced and been
// received by the handlers. It reports false if ctx ends first.
func (inf *Informer) awaitAttempts(ctx context.Context, handlers map[*part]*informerset.Registration) bool {
	if !inf.cache.started.Wait(ctx, nil) {
		return false
	}
	if p := inf.parts.Load(); p != nil && p.tenants != nil && inf.cache.group.lifecycle.WaitReady(ctx) != nil {
		return false
	}
	waitWhileProgressing(ctx, handlers)
	return ctx.Err() == nil
}

// awaitWhole blocks until a kind that is watched in the whole cluster has synced and been
// received, since its failure is no one tenant's. It reports false if ctx ends first.
func (inf *Informer) awaitWhole(ctx context.Context, handlers map[*part]*informerset.Registration) bool {
	p := inf.parts.Load()
	if inf.isOptional() || p.whole == nil {
		return true
	}
	if inf.cache.group.pinnedSynced.Await(ctx, func() bool { return p.whole.readError(clusterKey) == nil }) != nil {
		return false
	}
	return handlers[p.whole].Wait(ctx) == nil
}

// waitWhileProgressing counts namespaces that hang as failed, or one of them would
// make a controller time out and end the manager.
func waitWhileProgressing(ctx context.Context, handlers map[*part]*informerset.Registration) {
	for before := math.MaxInt; ; {
		round, cancel := context.WithTimeout(ctx, progressInterval)
		for _, handler := range handlers {
			_ = handler.Wait(round) // a namespace that failed is in the Lifecycle's status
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

// CheckRights starts kind's watches if need be. It fails unless the server is known to allow
// them in some tenant, and wherever else the kind is watched. Its errors name no tenant.
func (c *Cache) CheckRights(ctx context.Context, kind client.Object) error {
	id, err := c.identify(kind)
	if err != nil {
		return err
	}
	inf, err := c.declare(ctx, id, required)
	if err != nil {
		return err
	}
	p := inf.parts.Load()
	for _, part := range p.pinnedParts() {
		err = errors.Join(err, inf.checkRights(part, part.key))
	}
	if p != nil && p.tenants != nil {
		tenants := slices.DeleteFunc(c.group.lifecycle.Desired(), func(namespace string) bool { return p.pinned[namespace] != nil })
		err = errors.Join(err, inf.checkRights(p.tenants, tenants...))
	}
	return err
}

// checkRights returns nil if there are no keys, or a request in one has got past authorization.
func (inf *Informer) checkRights(p *part, keys ...string) error {
	isRefused := false
	for _, key := range keys {
		err := p.readError(key)
		code := statusCode(err)
		if err == nil || code >= http.StatusTooManyRequests {
			return nil
		}
		isRefused = isRefused || code == http.StatusForbidden || code == http.StatusUnauthorized
	}
	switch {
	case isRefused:
		return fmt.Errorf("the server refuses to list or watch %s", p.resource)
	case len(keys) > 0 && time.Since(inf.declaredAt) < authorizationTimeout:
		return fmt.Errorf("the server has not yet answered for %s", p.resource)
	}
	return nil
}

// statusCode returns zero unless err holds an answer of the server.
func statusCode(err error) int32 {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return 0
	}
	return status.Status().Code
}
