package statuspage_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/statuspage"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

type nested = resolver.Nested[string, string]

func names(prefix string, count int) (all []string) {
	for i := range count {
		all = append(all, fmt.Sprintf("%s-%04d", prefix, i))
	}
	return all
}

// follow runs source for a minute, and returns the status. start may be nil.
func follow[K comparable](t *testing.T, source lifecycle.Source[K], start lifecycle.StartFunc[K]) (lc *lifecycle.Lifecycle[K], status http.Handler, stop func()) {
	lc = lifecycle.New[K](lifecycle.Options{})
	if start != nil {
		assert.NoError(t, lc.Register("app", start))
	}
	ctx, cancel := context.WithCancel(t.Context())
	ran := make(chan struct{})
	go func() {
		defer close(ran)
		assert.NoError(t, lc.Run(ctx, source))
	}()
	t.Cleanup(func() { <-ran })
	time.Sleep(time.Minute)
	return lc, statuspage.Status(lc, statuspage.Options{}), func() {
		cancel()
		<-ran
	}
}

type fleetAnswer struct {
	HeldError, Next, NextSources   string
	TotalSources, UnhealthySources int
	Marks                          map[string]int
	Sources                        []struct {
		Name, Error string
		Cluster     bool
	}
	Largest, Keys []struct {
		Key, Holdup   string
		DrainingSince time.Time
	}
}

func askFleet(t *testing.T, status http.Handler, query string) (a fleetAnswer, keys []string) {
	t.Helper()
	synctest.Wait()
	assert.NoError(t, json.Unmarshal(get(status, "/"+query, "").Body.Bytes(), &a))
	for _, key := range a.Keys {
		keys = append(keys, key.Key)
	}
	return a, keys
}

func TestEachDeadClusterHasARowAndAllAreReachedByPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		alive, dead := names("alive", 300), names("dead", 20)
		_, status, _ := follow(t, resolver.Nest(resolver.Static(slices.Concat(alive, dead)...), func(s *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			if strings.HasPrefix(s.Key(), "dead") {
				return nil, lifecycle.Permanent(errors.New("connection refused"))
			}
			return resolver.Static("team"), nil
		}), nil)

		first, _ := askFleet(t, status, "")
		assert.Equal(t, []int{321, 20}, []int{first.TotalSources, first.UnhealthySources})
		page := get(status, "/?key=absent", "text/html").Body.String()
		for i, name := range dead {
			row := first.Sources[i]
			assert.Equal(t, []any{name, name + ": connection refused", true}, []any{row.Name, row.Error, row.Cluster})
			assert.Equal(t, true, strings.Contains(page, row.Error), name)
		}
		second, _ := askFleet(t, status, first.NextSources)
		assert.Equal(t, []any{200, 121, ""}, []any{len(first.Sources), len(second.Sources), second.NextSources})
	})
}

func TestTheJSONIsPaged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want := names("tenant", 1001)
		_, status, _ := follow(t, resolver.Static(append(names("other", 10), want...)...), nil)
		var got []string
		pages := 0
		for query := "?key=tenant"; query != ""; pages++ {
			a, keys := askFleet(t, status, query)
			got, query = append(got, keys...), a.Next
		}
		assert.Equal(t, want, got)
		assert.Equal(t, 6, pages)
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
		if few, many := allocated(500, query), allocated(5000, query); many > few+few/2+16<<10 {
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
		a, keys := askFleet(t, status, "?sort=bytes&offset=1&limit=2")
		assert.Equal(t, []string{"tenant-0048", "tenant-0047"}, keys)
		assert.Equal(t, []any{5, "tenant-0049", "tenant-0045"}, []any{len(a.Largest), a.Largest[0].Key, a.Largest[4].Key})
	})
}

func TestDrainsHoldupsAndHeldDeparturesAreCountedAndFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := memserver.New("uid")
		offboarded := func(source lifecycle.Source[string]) lifecycle.Source[string] {
			source, err := offboard.New(source, offboard.Options[string]{
				Records: server.Connect().ConfigMaps("system"),
				Name:    "app",
				Drain: func(ctx context.Context, key string) error {
					if key == "slow" {
						<-ctx.Done()
					}
					return errors.New("3 objects are left")
				},
			})
			assert.NoError(t, err)
			return source
		}
		var manual resolver.Manual[string]
		for _, key := range []string{"a-healthy", "failing", "slow", "unread"} {
			assert.NoError(t, manual.Add(key))
		}
		lc, status, stop := follow(t, offboarded(&manual), func(context.Context, *scope) error { return nil })
		backup := memserver.All[*corev1.ConfigMap](server)
		manual.Remove("failing")
		manual.Remove("slow")
		lc.ReportHoldup("unread", "lists", errors.New("forbidden"))
		time.Sleep(10*time.Minute + 10*time.Second) // the drains begin after the grace period

		a, keys := askFleet(t, status, "")
		assert.Equal(t, []string{"unread", "failing", "slow", "a-healthy"}, keys)
		assert.Equal(t, map[string]int{"stuck": 0, "holdup": 1, "departureFails": 1, "held": 0, "draining": 2}, a.Marks)
		assert.Equal(t, "lists: forbidden", a.Keys[0].Holdup)
		assert.Equal(t, 10*time.Minute, time.Since(a.Keys[2].DrainingSince))
		_, keys = askFleet(t, status, "?mark=draining")
		assert.Equal(t, []string{"failing", "slow"}, keys)
		assert.Equal(t, true, strings.Contains(get(status, "/", "text/html").Body.String(), "draining for 10m0s"))

		stop()
		server.Rebuild()
		memserver.Restore(server, backup)
		_, status, _ = follow(t, offboarded(resolver.Static("a-healthy")), nil)
		time.Sleep(time.Minute)
		a, keys = askFleet(t, status, "?mark=held")
		assert.Equal(t, []string{"failing", "slow", "unread"}, keys)
		assert.Equal(t, true, strings.Contains(a.HeldError, "confirm that with: kubectl"), a.HeldError)
	})
}
