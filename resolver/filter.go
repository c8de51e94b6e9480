package resolver

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/namelist"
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

type filter[K comparable] struct {
	node, source *claims.Node[K]
	accepts      func(K) bool
	panicked     map[K]bool // the keys that are reported
}

func (f *filter[K]) claim(key K, about claims.Identity) claims.Claim {
	c := f.source.Claim(key, about)
	if c.Desire == claims.Undesired {
		return c
	}
	switch kept, err := f.keep(key); {
	case err != nil:
		return c.Without(claims.Unknown)
	case !kept:
		return c.Without(claims.Undesired)
	}
	return c
}

// notice reports a panic for as long as the source desires key.
func (f *filter[K]) notice(key K) {
	var err error
	if f.source.Claim(key, claims.Identity{}).IsDesired() {
		_, err = f.keep(key)
	}
	if f.panicked[key] == (err != nil) {
		return
	}
	if err != nil {
		f.panicked[key] = true
	} else {
		delete(f.panicked, key)
	}
	f.node.ReportLocked(fmt.Sprint("filtering ", key), err)
}

func (f *filter[K]) keep(key K) (kept bool, err error) {
	err = panics.Catch(func() error {
		kept = f.accepts(key)
		return nil
	})
	return kept, err
}

// NamePatterns returns a function for [Filter] from a list such as "team-*, !team-old-*".
// In a pattern, * stands for any characters and ? for one. A name is kept if it matches
// no pattern that begins with !, and one of the others, if there are any. The list may be
// written in any way that [ConfigMap] takes. In a YAML list, put the patterns in quotes.
func NamePatterns(list string) (func(name string) bool, error) {
	entries, err := namelist.Split(list)
	if errors.Is(err, namelist.ErrEmptyEntry) {
		return nil, fmt.Errorf(`resolver: patterns: %w; remove it, or write "*" to keep every name`, err)
	}
	if err != nil {
		return nil, fmt.Errorf("resolver: patterns: %w", err)
	}
	var kept, excluded []string
	for _, entry := range entries {
		pattern, excludes := strings.CutPrefix(entry, "!")
		if keys.Check(strings.NewReplacer("*", "a", "?", "a").Replace(pattern)) != nil {
			return nil, fmt.Errorf("resolver: invalid pattern %+.80q: it must be a namespace's name, with * or ? for some of it", entry)
		}
		if excludes {
			excluded = append(excluded, pattern)
		} else {
			kept = append(kept, pattern)
		}
	}
	if len(kept)+len(excluded) == 0 {
		return nil, errors.New("resolver: the list of patterns is blank; write * to keep every name")
	}
	return func(name string) bool {
		matches := func(pattern string) bool {
			matched, _ := path.Match(pattern, name) // it was checked above
			return matched
		}
		return (len(kept) == 0 || slices.ContainsFunc(kept, matches)) && !slices.ContainsFunc(excluded, matches)
	}, nil
}
