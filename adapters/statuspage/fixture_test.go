package statuspage_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/adapters/statuspage"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type scope = lifecycle.Scope[string]

type threeObjects struct{}

func (threeObjects) Usage() lifecycle.Usage { return lifecycle.Usage{Objects: 3, Bytes: 3 << 19} }

type nested = resolver.Nested[string, string]

func names(prefix string, count int) (all []string) {
	for i := range count {
		all = append(all, fmt.Sprintf("%s-%04d", prefix, i))
	}
	return all
}

// run runs lc until the test ends or stop is called, which waits for it.
func run[K comparable](t *testing.T, lc *lifecycle.Lifecycle[K], source lifecycle.Source[K]) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, source) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-ran)
	})
	t.Cleanup(stop)
	synctest.Wait()
	return stop
}

// follow runs source, with a subscriber unless start is nil. It returns after a minute.
func follow[K comparable](
	t *testing.T, source lifecycle.Source[K], start lifecycle.StartFunc[K],
) (lc *lifecycle.Lifecycle[K], status http.Handler, stop func()) {
	lc = lifecycle.New[K](lifecycle.Options{})
	if start != nil {
		assert.NoError(t, lc.Register("app", start))
	}
	stop = run(t, lc, source)
	time.Sleep(time.Minute)
	return lc, statuspage.Status(lc, statuspage.Options{}), stop
}

// A fixture is a running Lifecycle whose source is the test.
type fixture struct {
	*lifecycle.Lifecycle[string]
	sink   lifecycle.Sink[string]
	status http.Handler
	stop   func()
}

func newFixture(t *testing.T, lc *lifecycle.Lifecycle[string], opts statuspage.Options) *fixture {
	f := &fixture{Lifecycle: lc, status: statuspage.Status(lc, opts)}
	f.stop = run(t, lc, lifecycle.SourceFunc[string](func(ctx context.Context, sink lifecycle.Sink[string]) error {
		f.sink = sink
		<-ctx.Done()
		return nil
	}))
	return f
}

// serve runs one subscriber with one start slot.
func serve(t *testing.T, start lifecycle.StartFunc[string]) *fixture {
	lc := lifecycle.New[string](lifecycle.Options{MaxConcurrentStarts: 1})
	assert.NoError(t, lc.Register("app", start))
	return newFixture(t, lc, statuspage.Options{})
}

// serveByName runs the subscribers "cache" and "app". The first word of a key says what "app" does.
func serveByName(t *testing.T) *fixture {
	release := make(chan struct{})
	cache := func(_ context.Context, s *scope) error {
		s.Measure(threeObjects{})
		if strings.HasPrefix(s.Key(), "stuck") {
			s.Go(func(ctx context.Context) error {
				<-ctx.Done()
				return nil
			})
		}
		return nil
	}
	app := func(_ context.Context, s *scope) error {
		kind, _, _ := strings.Cut(s.Key(), "-")
		switch kind {
		case "failed":
			return fmt.Errorf("403 in %s", s.Key())
		case "degraded":
			s.Report("pods", errors.New("watch broke"))
		case "slow":
			time.Sleep(time.Second)
		case "stuck":
			s.Go(func(context.Context) error {
				ignoresItsContext(release)
				return nil
			})
		}
		return nil
	}
	lc := lifecycle.New[string](lifecycle.Options{})
	assert.NoError(t, lc.Register("cache", lifecycle.StartFunc[string](cache)))
	assert.NoError(t, lc.Register("app", lifecycle.StartFunc[string](app), "cache"))
	details := func() map[string]string { return map[string]string{"shards": "1, 3"} }
	f := newFixture(t, lc, statuspage.Options{Details: details})
	t.Cleanup(func() { close(release) })
	return f
}

// ignoresItsContext has a name that a test can look for in a stack.
func ignoresItsContext(release chan struct{}) { <-release }

func (f *fixture) add(keys ...string) {
	for _, key := range keys {
		f.sink.Add(key, "v1")
	}
	synctest.Wait()
}

func get(h http.Handler, target, accept string) *httptest.ResponseRecorder {
	req, answer := httptest.NewRequest(http.MethodGet, target, nil), httptest.NewRecorder()
	req.Header.Set("Accept", accept)
	h.ServeHTTP(answer, req)
	return answer
}

// An answer has the fields of the JSON that tests look at.
type answer struct {
	Total, TotalSources, UnhealthySources int
	HeldError, Next, NextSources          string
	Marks                                 map[string]int
	Sources                               []sourceRow
	Largest, Keys                         []keyRow
}

type sourceRow struct {
	Name, Error string
	Cluster     bool
}

type keyRow struct {
	Key, Holdup   string
	DrainingSince time.Time
	Stacks        []struct {
		Subscriber, Frames string
		Goroutines         int
		Stuck              bool
	}
}

// ask returns the JSON answer to a query, and the names of the keys in it.
func ask(t *testing.T, status http.Handler, query string) (a answer, keys []string) {
	t.Helper()
	synctest.Wait()
	assert.NoError(t, json.Unmarshal(get(status, "/"+query, "*/*").Body.Bytes(), &a))
	for _, key := range a.Keys {
		keys = append(keys, key.Key)
	}
	return a, keys
}
