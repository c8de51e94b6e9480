package resolver

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// Filter returns a source that desires those of source's keys that keep accepts. keep must
// be pure and quick, and must not call the library, because it runs under the Lifecycle's
// lock and is asked often. A key for which it panics is unknown, and reported.
func Filter[K comparable](source lifecycle.Source[K], keep func(K) bool) lifecycle.Source[K] {
	return newSource("filter", claims.ShapeOf(source), func(ctx context.Context, node *claims.Node[K]) error {
		if source == nil || keep == nil {
			return errors.New("a nil source or function was given to Filter")
		}
		slots := node.Wrap(1, func(slots []*claims.Node[K]) claims.Hooks[K] {
			f := &filter[K]{node: node, source: slots[0], accepts: keep, panicked: map[K]bool{}}
			return claims.Hooks[K]{Claim: f.claim, Notice: f.notice}
		})
		return inner.Run(ctx, source, slots[0])
	})
}

// A filter is the rule of Filter. The Lifecycle's lock guards it.
type filter[K comparable] struct {
	node, source *claims.Node[K]
	accepts      func(K) bool
	panicked     map[K]bool // the keys for which a panic shows in status
}

// claim returns the source's claim, unless the function rejects key or panics.
func (f *filter[K]) claim(key K, about claims.Identity) claims.Claim {
	c := f.source.Claim(key, about)
	if c.Desire == claims.Undesired {
		return c
	}
	kept, err := f.keep(key)
	switch {
	case err != nil:
		return c.Without(claims.Unknown)
	case !kept:
		return c.Without(claims.Undesired)
	}
	return c
}

// notice shows a panic of the function in status, for as long as the source desires key.
func (f *filter[K]) notice(key K) {
	var err error
	if f.source.Claim(key, claims.Identity{}).IsDesired() {
		_, err = f.keep(key)
	}
	panicked := err != nil
	if panicked == f.panicked[key] {
		return
	}
	if panicked {
		f.panicked[key] = true
	} else {
		delete(f.panicked, key)
	}
	f.node.ReportLocked(fmt.Sprint("filtering ", key), err)
}

// keep calls the user's function, and returns its panic as an error.
func (f *filter[K]) keep(key K) (kept bool, err error) {
	err = panics.Catch(func() error {
		kept = f.accepts(key)
		return nil
	})
	return kept, err
}
