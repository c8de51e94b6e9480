package resolver

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// Except returns a source that desires those of source's keys that excluded does not. It
// admits no key until excluded has synced, none that excluded is unsure of, and no
// namespace that excluded's watch has yet to see. A key that becomes excluded leaves as
// Deselected.
func Except[K comparable](source, excluded lifecycle.Source[K]) lifecycle.Source[K] {
	return newSource("except", claims.ShapeOf(source, excluded), func(ctx context.Context, node *claims.Node[K]) error {
		if source == nil || excluded == nil {
			return errors.New("a nil source was given to Except")
		}
		slots := node.Wrap(2, func(slots []*claims.Node[K]) claims.Hooks[K] {
			rule := except[K]{source: slots[0], excluded: slots[1]}
			return claims.Hooks[K]{Claim: rule.claim, Exclusion: rule.excluded}
		})
		group, ctx := errgroup.WithContext(ctx)
		inner.Go(ctx, group, []lifecycle.Source[K]{source, excluded}, slots)
		return group.Wait()
	})
}

// An except is the rule of Except. It has the slots of the two sources.
type except[K comparable] struct{ source, excluded *claims.Node[K] }

// claim returns the source's claim, unless key is excluded or may be. The Lifecycle's lock is held.
func (x except[K]) claim(key K, about claims.Identity) claims.Claim {
	c := x.source.Claim(key, about)
	exclusion := x.excluded.Claim(key, about)
	c.Behind = c.Behind || exclusion.Behind
	if about.ID != "" {
		// What the exclusion knows about a holder is evidence too.
		c.Finding = c.Beside(exclusion.Finding)
	}
	if c.Desire == claims.Undesired {
		return c
	}
	if exclusion.IsDesired() {
		return c.Without(claims.Undesired)
	}
	if !c.IsDesired() {
		return c
	}
	if exclusion.Desire == claims.Unknown || x.lags(key, c.Identity) {
		// The key may be excluded, so it must not start. If it runs here already, it need not stop.
		stays := c.Desire == claims.Desired
		c = c.Without(claims.Unknown)
		c.Stays = stays
	}
	return c
}

// lags reports whether the exclusion watches the holder's cluster, but does not have it.
func (x except[K]) lags(key K, holder claims.Identity) bool {
	return holder.ID != "" && x.excluded.Claim(key, holder).Unseen
}
