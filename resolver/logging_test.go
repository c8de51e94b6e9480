package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

// A sourceLog is a Lifecycle's log.
type sourceLog struct{ sourcetest.Journal }

// take returns the new lines from their level on, except those about a key's phase.
func (l *sourceLog) take() (lines []string) {
	for _, line := range l.Take() {
		_, line, _ = strings.Cut(line, " level=")
		if !strings.Contains(line, "key changed") {
			lines = append(lines, line)
		}
	}
	return lines
}

// logOf runs source until the test ends. It returns the log once a minute has passed.
func logOf[K comparable](t *testing.T, source lifecycle.Source[K]) *sourceLog {
	log := &sourceLog{}
	lc := lifecycle.New[K](lifecycle.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
	sourcetest.Run(t, lc, source)
	time.Sleep(time.Minute)
	synctest.Wait()
	return log
}

func TestEachClustersErrorIsLoggedByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clusters = 200
		var names []string
		var sinks sync.Map
		for i := range clusters {
			names = append(names, fmt.Sprint("cluster-", i))
		}
		open := func(scope *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			return lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
				sinks.Store(scope.Key(), sink)
				sink.Add("team", "")
				return nil
			}), nil
		}
		log := logOf(t, resolver.Nest(resolver.Static(names...), open))
		report := func(cluster string, err error) {
			sink, _ := sinks.Load(cluster)
			sink.(lifecycle.Sink[string]).Report(err)
		}

		for _, name := range names {
			report(name, errBoom)
		}
		assert.Equal(t, clusters, len(log.take()))
		for range 3 * 360 { // three hours, in which one cluster flaps
			report("cluster-0", nil)
			report("cluster-0", errBoom)
			report("cluster-1", errBoom)
			time.Sleep(10 * time.Second)
		}
		reminders := strings.Count(strings.Join(log.take(), "\n"), `"source is still in trouble" source=cluster-77 `)
		assert.Equal(t, 3, reminders)

		report("cluster-77", errors.New("forbidden"))
		report("cluster-0", errors.New("forbidden"))
		report("cluster-78", nil)
		assert.Equal(t, []string{
			`WARN msg="source is in trouble" err="cluster-77: forbidden" source=cluster-77`,
			`WARN msg="source is in trouble" err="cluster-0: forbidden" source=cluster-0`,
			`INFO msg="source recovered" source=cluster-78`,
		}, log.take())
	})
}

func TestASelectorThatMatchesNothingIsLoggedOnce(t *testing.T) {
	inFleet := func(source lifecycle.Source[string]) lifecycle.Source[nested] {
		open := func(*lifecycle.Scope[string]) (lifecycle.Source[string], error) { return source, nil }
		return resolver.Nest(resolver.Static("east"), open)
	}
	synctest.Test(t, func(t *testing.T) {
		empty := newCluster().source
		for _, c := range []struct {
			log  *sourceLog
			want string
		}{
			{logOf(t, empty()), `WARN msg="source selects no key" source="namespaces team=blue"`},
			{
				logOf(t, resolver.New(empty(), resolver.Static("a"))),
				`WARN msg="source selects no key" source="namespaces team=blue"`,
			},
			{logOf(t, inFleet(empty())), `INFO msg="source selects no key" source="namespaces team=blue" in=east`},
			{
				logOf(t, resolver.Filter(resolver.Static("a"), func(string) bool { return false })),
				`WARN msg="no key is selected"`,
			},
			{logOf(t, resolver.Except(resolver.Static("a"), empty())), ``},
		} {
			time.Sleep(2 * time.Hour)
			assert.Equal(t, c.want, strings.Join(c.log.take(), "\n"))
		}
	})
}

func TestAClusterThatStaysDeadIsLoggedOnceAndNeverRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clusters := &sourcetest.Stub{}
		log := logOf(t, resolver.Nest(clusters, func(*lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			return lifecycle.SourceFunc[string](func(ctx context.Context, _ lifecycle.Sink[string]) error {
				select {
				case <-ctx.Done():
					return ctx.Err()
				case <-time.After(30 * time.Second):
					return errBoom
				}
			}), nil
		}))
		clusters.Add("east", "first")
		clusters.Synced()
		time.Sleep(20 * time.Minute)
		clusters.Add("east", "second")
		time.Sleep(20 * time.Minute)
		clusters.Remove("east", lifecycle.Deselected)
		time.Sleep(5 * time.Hour)
		assert.Equal(t, []string{`WARN msg="source is in trouble" err="east: boom" source=east`}, log.take())
	})
}

func TestSourcesOfOneNameAreLoggedApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, west := newCluster(), newCluster()
		east.forbid()
		west.forbid()
		assert.Equal(t, 2, len(logOf(t, resolver.New(east.source(), west.source())).take()))
	})
}
