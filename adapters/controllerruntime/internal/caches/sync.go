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
	progressRound = 15 * time.Second
	// The server checks rights first, so a request that has no answer for this long has them.
	refusalTime = 10 * time.Second
)

// awaitAttempts blocks until each initial namespace has failed once, or has synced and been
// received by the handlers. It reports false if ctx ends first.
func (k *Informer) awaitAttempts(ctx context.Context, handlers map[*part]*informerset.Registration) bool {
	if !k.cache.started.Wait(ctx, nil) {
		return false
	}
	if p := k.parts.Load(); p != nil && p.tenants != nil && k.cache.group.lifecycle.WaitReady(ctx) != nil {
		return false
	}
	waitWhileProgressing(ctx, handlers)
	return ctx.Err() == nil
}

// awaitWhole blocks until a kind that is watched in the whole cluster has synced and been
// received, since its failure is no one tenant's. It reports false if ctx ends first.
func (k *Informer) awaitWhole(ctx context.Context, handlers map[*part]*informerset.Registration) bool {
	p := k.parts.Load()
	if k.isOptional() || p.whole == nil {
		return true
	}
	if k.cache.group.pinnedSynced.Await(ctx, func() bool { return p.whole.whyUnread(clusterKey) == nil }) != nil {
		return false
	}
	return handlers[p.whole].Wait(ctx) == nil
}

// waitWhileProgressing counts namespaces that hang as failed, or one of them would
// make a controller time out and end the manager.
func waitWhileProgressing(ctx context.Context, handlers map[*part]*informerset.Registration) {
	for before := math.MaxInt; ; {
		round, cancel := context.WithTimeout(ctx, progressRound)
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
	k, err := c.declare(ctx, id, asked)
	if err != nil {
		return err
	}
	p := k.parts.Load()
	for _, part := range p.pinnedParts() {
		err = errors.Join(err, k.checkRights(part, part.key))
	}
	if p != nil && p.tenants != nil {
		tenants := slices.DeleteFunc(c.group.lifecycle.Desired(), func(namespace string) bool { return p.pinned[namespace] != nil })
		err = errors.Join(err, k.checkRights(p.tenants, tenants...))
	}
	return err
}

// checkRights returns nil if there are no keys, or a request in one has got past authorization.
func (k *Informer) checkRights(p *part, keys ...string) error {
	isRefused := false
	for _, key := range keys {
		err := p.whyUnread(key)
		code := statusCode(err)
		if err == nil || code >= http.StatusTooManyRequests {
			return nil
		}
		isRefused = isRefused || code == http.StatusForbidden || code == http.StatusUnauthorized
	}
	switch {
	case isRefused:
		return fmt.Errorf("the server refuses to list or watch %s", p.resource)
	case len(keys) > 0 && time.Since(k.declaredAt) < refusalTime:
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
