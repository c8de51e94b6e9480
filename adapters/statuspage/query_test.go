package statuspage_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/adapters/statuspage"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestABadQueryIsNamed(t *testing.T) {
	status := statuspage.Status(lifecycle.New[int](lifecycle.Options{}), statuspage.Options{})
	for _, name := range []string{"format", "phase", "mark", "sort", "limit", "offset", "sourceOffset"} {
		got := get(status, "/?"+name+"=-1", "")
		if got.Code != http.StatusBadRequest || !strings.HasPrefix(got.Body.String(), name+" must") {
			t.Errorf("%s: got %d %s", name, got.Code, got.Body)
		}
	}
}

func TestTenThousandKeysArePagedAndSearchable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serveByName(t)
		for i := range 9_999 {
			f.sink.Add(fmt.Sprintf("a-%04d", i), "")
		}
		f.add("degraded-z")
		page := get(f.status, "/?format=html", "").Body.String()
		assert.Equal(t, 200, strings.Count(page, "<tbody>"), "rows")
		assert.Equal(t, true, strings.Contains(page, "watch broke"), "the troubled key")
		assert.Equal(t, true, strings.Contains(page, "offset=200"), "the link to the next page")
		for query, want := range map[string][]string{
			"?key=-7777":        {"a-7777"},
			"?phase=degraded":   {"degraded-z"},
			"?offset=1&limit=2": {"a-0000", "a-0001"},
			"?offset=20000":     nil,
		} {
			a, keys := ask(t, f.status, query)
			assert.Equal(t, want, keys, query)
			assert.Equal(t, 10_000, a.Total, query)
		}
		if page := get(f.status, "/?key=absent", "text/html").Body.String(); !strings.Contains(page, "check its label") {
			t.Errorf("the page does not say why a key may be missing:\n%s", page)
		}
	})
}

func TestTheJSONIsPaged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want := names("tenant", 1001)
		_, status, _ := follow(t, resolver.Static(append(names("other", 10), want...)...), nil)
		var got []string
		pages := 0
		query := "?key=tenant"
		for query != "" {
			a, keys := ask(t, status, query)
			got = append(got, keys...)
			query = a.Next
			pages++
		}
		assert.Equal(t, want, got)
		assert.Equal(t, 6, pages)
	})
}

func TestEachDeadClusterHasARowAndAllAreReachedByPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		alive, dead := names("alive", 300), names("dead", 20)
		open := func(s *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			if strings.HasPrefix(s.Key(), "dead") {
				return nil, lifecycle.Permanent(errors.New("connection refused"))
			}
			return resolver.Static("team"), nil
		}
		_, status, _ := follow(t, resolver.Nest(resolver.Static(slices.Concat(alive, dead)...), open), nil)

		first, _ := ask(t, status, "")
		assert.Equal(t, 321, first.TotalSources)
		assert.Equal(t, 20, first.UnhealthySources)
		page := get(status, "/?key=absent", "text/html").Body.String()
		for i, name := range dead {
			row := first.Sources[i]
			assert.Equal(t, sourceRow{Name: name, Error: name + ": connection refused", Cluster: true}, row)
			assert.Equal(t, true, strings.Contains(page, row.Error), name)
		}
		second, _ := ask(t, status, first.NextSources)
		assert.Equal(t, 200, len(first.Sources))
		assert.Equal(t, 121, len(second.Sources))
		assert.Equal(t, "", second.NextSources)
	})
}

func TestAnAnswerAllocatesNoMoreAmongManyKeys(t *testing.T) {
	allocated := func(count int, query string) (bytes uint64) {
		synctest.Test(t, func(t *testing.T) {
			var keys []nested
			for _, name := range names("tenant", count) {
				keys = append(keys, nested{Outer: "east", Inner: name})
			}
			_, status, _ := follow(t, resolver.Static(keys...), func(_ context.Context, s *lifecycle.Scope[nested]) error {
				s.Measure(threeObjects{})
				return nil
			})
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			get(status, query, "")
			runtime.ReadMemStats(&after)
			bytes = after.TotalAlloc - before.TotalAlloc
		})
		return bytes
	}
	for _, query := range []string{"/?key=tenant-0007", "/"} {
		few, many := allocated(500, query), allocated(5000, query)
		if many > few+few/2+16<<10 {
			t.Errorf("%s allocates %d bytes among 500 keys, and %d among 5,000", query, few, many)
		}
	}
}

type bytesMeter int64

func (m bytesMeter) Usage() lifecycle.Usage { return lifecycle.Usage{Objects: 1, Bytes: int64(m)} }

func TestTheLargestKeysAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := names("tenant", 50)
		_, status, _ := follow(t, resolver.Static(all...), func(_ context.Context, s *scope) error {
			s.Measure(bytesMeter(slices.Index(all, s.Key())))
			return nil
		})
		a, keys := ask(t, status, "?sort=bytes&offset=1&limit=2")
		assert.Equal(t, []string{"tenant-0048", "tenant-0047"}, keys)
		assert.Equal(t, 5, len(a.Largest))
		assert.Equal(t, "tenant-0049", a.Largest[0].Key)
		assert.Equal(t, "tenant-0045", a.Largest[4].Key)
	})
}
