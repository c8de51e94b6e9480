package caches

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// CheckRights starts kind's watches if need be. It fails while the server refuses them in all tenants,
// or in some other place where the kind is watched, and for the first seconds in which it has not
// answered. Its errors name no tenant.
func (c *Cache) CheckRights(ctx context.Context, kind client.Object) error {
	id, err := c.identify(kind)
	if err != nil {
		return err
	}
	inf, err := c.declare(ctx, id, required)
	if err != nil {
		return err
	}
	parts := inf.parts.Load()
	for _, part := range parts.pinnedParts() {
		err = errors.Join(err, inf.checkRights(part, part.key))
	}
	if parts != nil && parts.tenants != nil {
		isPinned := func(namespace string) bool { return parts.pinned[namespace] != nil }
		tenants := slices.DeleteFunc(c.group.lifecycle.Desired(), isPinned)
		err = errors.Join(err, inf.checkRights(parts.tenants, tenants...))
	}
	return err
}

// checkRights fails if no request of p in any of keys has got past authorization, and one has been
// refused or may yet be.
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
