package resolver

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/namelist"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// Filter returns a source that wants those of source's keys that keep accepts. keep must
// be pure, because it runs under source's lock and is asked again for each change. A key
// for which it panics is left out and reported.
func Filter[K comparable](source lifecycle.Source[K], keep func(K) bool) lifecycle.Source[K] {
	return sourceFunc[K](func(ctx context.Context, sink lifecycle.Sink[K]) error {
		if source == nil || keep == nil {
			return errors.New("a nil source or function was given to Filter")
		}
		return source.Run(ctx, &filter[K]{Sink: sink, accepts: keep})
	})
}

type filter[K comparable] struct {
	lifecycle.Sink[K]
	accepts func(K) bool

	mu       sync.Mutex // also keeps the calls of Report in order
	troubles problems.Set
}

func (f *filter[K]) Unsure(which func(K) bool) { inner.Unsure(f.Sink, which) }
func (f *filter[K]) Report(err error)          { f.report("", err) }

func (f *filter[K]) report(topic string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.troubles.Put(topic, err) {
		f.Sink.Report(f.troubles.Err())
	}
}

// keep reports a panic for as long as the source wants key.
func (f *filter[K]) keep(key K, wanted bool) (kept bool) {
	err := panics.Catch(func() error {
		kept = f.accepts(key)
		return nil
	})
	if !wanted {
		err = nil
	}
	f.report(fmt.Sprint("filtering ", key), err)
	return kept
}

func (f *filter[K]) Add(key K, version string) {
	if f.keep(key, true) {
		f.Sink.Add(key, version)
	}
}

func (f *filter[K]) Remove(key K, why lifecycle.Departure) <-chan struct{} {
	if !f.keep(key, false) {
		return signals.Closed()
	}
	return inner.Remove(f.Sink, key, why)
}

func (f *filter[K]) Elsewhere(key K) <-chan struct{} {
	if !f.keep(key, true) {
		return signals.Closed()
	}
	return inner.Elsewhere(f.Sink, key, true)
}

// NamePatterns returns a function for [Filter] from a list such as "team-*, !team-old-*".
// In a pattern, * stands for any characters and ? for one. A name is kept if it matches
// no pattern that begins with !, and one of the others, if there are any. The list may be
// written in any way that [ConfigMap] takes.
func NamePatterns(list string) (func(name string) bool, error) {
	var kept, excluded []string
	for _, entry := range namelist.Split(list) {
		pattern, excludes := strings.CutPrefix(entry, "!")
		if keys.Check(strings.NewReplacer("*", "a", "?", "a").Replace(pattern)) != nil {
			return nil, fmt.Errorf("resolver: invalid pattern %.80q: it must be a namespace's name, with * or ? for some of it", entry)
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
