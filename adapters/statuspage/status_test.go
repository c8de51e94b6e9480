package statuspage_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/statuspage"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

func TestTheJSONKeepsItsShape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serveByName(t)
		f.add("failed-a")
		f.sink.Synced()
		f.sink.Report(errors.New("outage"))
		status, _ := f.Status("failed-a")
		since, retry := status.Since.Format(time.RFC3339Nano), status.NextRetry.Format(time.RFC3339Nano)
		failed := fmt.Sprintf(`"phase":"Failed","since":%q,"failures":1,"nextRetry":%q`, since, retry)
		want := `{"ready":true,"synced":true,"sourceError":"outage","details":{"shards":"1, 3"},` +
			`"totalSources":1,"unhealthySources":1,"sources":[{"name":"source 0","synced":true,"error":"outage"}],"total":1,` +
			`"phases":{"Active":0,"Degraded":0,"Failed":1,"Pending":0,"Starting":0,"Stopping":0},` +
			`"marks":{"departureFails":0,"draining":0,"held":0,"holdup":0,"stuck":0},` +
			`"bytes":1572864,"largest":[{"key":"failed-a","objects":3,"bytes":1572864}],"matched":1,` +
			`"keys":[{"key":"failed-a","version":"v1","wanted":true,"objects":3,"bytes":1572864,` + failed +
			`,"error":"subscriber app: 403 in failed-a","subscribers":[` +
			`{"name":"cache","phase":"Active","since":"` + since + `","failures":0},` +
			`{"name":"app",` + failed + `,"error":"403 in failed-a"}]}]}` + "\n"
		assert.Equal(t, want, get(f.status, "/", "").Body.String())
		if page := get(f.status, "/?format=html", "").Body.String(); !strings.Contains(page, "1.5 MiB<small>3 objects") {
			t.Errorf("the page lacks the usage: %s", page)
		}
	})
}

func TestTroubledKeysComeFirstAndAStuckOneHasItsStacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serveByName(t)
		const stuck = `stuck-"a", "tenure_key":"b"`
		f.add("b", "a", "degraded-a", "failed-a", stuck, "stuck-but-running")
		f.sink.Remove(stuck, lifecycle.Deleted)
		time.Sleep(time.Minute)
		a, keys := ask(t, f.status, "")
		if diff := cmp.Diff([]string{stuck, "failed-a", "degraded-a", "a", "b", "stuck-but-running"}, keys); diff != "" {
			t.Fatal(diff)
		}
		culprits, bystanders := 0, 0
		for _, s := range a.Keys[0].Stacks {
			if s.Stuck && s.Subscriber == "app" && strings.Contains(s.Frames, "ignoresItsContext\n\t") {
				culprits += s.Goroutines
			} else if !s.Stuck && s.Subscriber == "cache" {
				bystanders += s.Goroutines
			}
		}
		if culprits != 1 || bystanders != 1 || !a.Keys[0].Stacks[0].Stuck || a.Keys[5].Stacks != nil {
			t.Errorf("want one culprit, then one bystander, and only for the stuck key: %+v", a.Keys)
		}
		if page := get(f.status, "/", "text/html").Body.String(); !strings.Contains(page, "ignoresItsContext") {
			t.Errorf("the page lacks the stack:\n%s", page)
		}
	})
}

func TestKeysAndErrorsStayText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serveByName(t)
		f.add(`failed-"><script>alert(1)</script>`)
		f.sink.Report(errors.New("<script>"))
		got := get(f.status, `/?key=%22%3E%3Cscript`, "text/html,*/*")
		page := got.Body.String()
		isEscaped := !strings.Contains(page, "<script") && strings.Count(page, "&lt;script&gt;alert(1)") == 3
		if !isEscaped || !strings.HasSuffix(page, "</html>\n") {
			t.Errorf("want the key and the error, escaped:\n%s", page)
		}
		if policy := got.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") {
			t.Errorf("Content-Security-Policy is %q", policy)
		}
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
		// The drains begin after the grace period of ten seconds.
		time.Sleep(10*time.Minute + 10*time.Second)

		a, keys := ask(t, status, "")
		assert.Equal(t, []string{"unread", "failing", "slow", "a-healthy"}, keys)
		assert.Equal(t, map[string]int{"stuck": 0, "holdup": 1, "departureFails": 1, "held": 0, "draining": 2}, a.Marks)
		assert.Equal(t, "lists: forbidden", a.Keys[0].Holdup)
		assert.Equal(t, 10*time.Minute, time.Since(a.Keys[2].DrainingSince))
		_, keys = ask(t, status, "?mark=draining")
		assert.Equal(t, []string{"failing", "slow"}, keys)
		assert.Equal(t, true, strings.Contains(get(status, "/", "text/html").Body.String(), "draining for 10m0s"))

		stop()
		server.Rebuild()
		memserver.Restore(server, backup)
		_, status, _ = follow(t, offboarded(resolver.Static("a-healthy")), nil)
		time.Sleep(time.Minute)
		a, keys = ask(t, status, "?mark=held")
		assert.Equal(t, []string{"failing", "slow", "unread"}, keys)
		assert.Equal(t, true, strings.Contains(a.HeldError, "confirm that with: kubectl"), a.HeldError)
	})
}

type pointerError struct{ text string }

func (e *pointerError) Error() string { return e.text }

func TestANilPointerAsAnErrorStillRenders(t *testing.T) {
	var nilPointer error = (*pointerError)(nil)
	for _, from := range []string{"start", "report", "source"} {
		t.Run(from, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := serve(t, func(_ context.Context, s *scope) error {
					switch s.Key() {
					case "start":
						return nilPointer
					case "report":
						s.Report("topic", nilPointer)
					}
					return nil
				})
				f.add(from, "healthy")
				if from == "source" {
					f.sink.Report(nilPointer)
				}
				for _, accept := range []string{"application/json", "text/html"} {
					got := get(f.status, "/", accept)
					body := got.Body.String()
					if got.Code != http.StatusOK || !strings.Contains(body, "healthy") || !strings.Contains(body, "nil") {
						t.Errorf("%s: got %d: %s", accept, got.Code, body)
					}
				}
			})
		})
	}
}

func TestAKeyThatWaitsForAStartSlotIsShownAsQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, func(ctx context.Context, _ *scope) error {
			<-ctx.Done()
			return nil
		})
		f.add("first", "second")
		for key, want := range map[string]bool{"first": false, "second": true} {
			if body := get(f.status, "/?key="+key, "*/*").Body.String(); strings.Contains(body, `"queued":true`) != want {
				t.Errorf("want queued to be %t in %s", want, body)
			}
		}
	})
}

func TestCountsOnlyNamesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, func(context.Context, *scope) error { return errors.New("secret failure") })
		f.add("secret-tenant")
		f.sink.Report(errors.New("secret source"))
		f.Root().Report("secret kind", errors.New("secret cause"))
		f.ReportHoldup("secret-tenant", "secret work", errors.New("secret cause"))
		counts := statuspage.Status(f.Lifecycle, statuspage.Options{CountsOnly: true})
		for _, accept := range []string{"application/json", "text/html"} {
			body := get(counts, "/", accept).Body.String()
			hasCount := strings.Contains(body, `"Failed":1`) || strings.Contains(body, "1 Failed")
			if strings.Contains(body, "secret") || !hasCount {
				t.Errorf("%s: got %s", accept, body)
			}
			if get(counts, "/?key=secret", accept).Body.String() != get(counts, "/?key=other", accept).Body.String() {
				t.Errorf("%s: a search tells whether a key exists", accept)
			}
		}
	})
}

func TestAStandbySaysSo(t *testing.T) {
	status := statuspage.Status(lifecycle.New[string](lifecycle.Options{Standby: true}), statuspage.Options{})
	for accept, want := range map[string]string{"application/json": `"standby":true`, "text/html": "does not lead"} {
		if body := get(status, "/", accept).Body.String(); !strings.Contains(body, want) {
			t.Errorf("want %s in %s", want, body)
		}
	}
}
