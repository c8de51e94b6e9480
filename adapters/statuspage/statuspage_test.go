package statuspage_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/tenure/tenure/adapters/statuspage"
	"github.com/tenure/tenure/lifecycle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type scope = lifecycle.Scope[string]

// A rig's subscriber "app" does what its key's name says.
type rig struct {
	*lifecycle.Lifecycle[string]
	sink    lifecycle.Sink[string]
	release chan struct{}
	status  http.Handler
}

func (r *rig) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	r.sink = sink
	<-ctx.Done()
	return nil
}

type threeObjects struct{}

func (threeObjects) Usage() lifecycle.Usage { return lifecycle.Usage{Objects: 3, Bytes: 3 << 19} }

func ignoresItsContext(release chan struct{}) { <-release }

func start(t *testing.T) (r *rig, shutDown func()) {
	r = &rig{Lifecycle: lifecycle.New[string](lifecycle.Options{}), release: make(chan struct{})}
	r.status = statuspage.Status(r.Lifecycle, statuspage.Options{Details: func() map[string]string { return map[string]string{"shards": "1, 3"} }})
	err := errors.Join(
		r.Register("cache", lifecycle.StartFunc[string](func(_ context.Context, s *scope) error {
			s.Measure(threeObjects{})
			if strings.HasPrefix(s.Key(), "stuck") {
				s.Go(func(ctx context.Context) error { <-ctx.Done(); return nil })
			}
			return nil
		})),
		r.Register("app", lifecycle.StartFunc[string](func(_ context.Context, s *scope) error {
			switch kind, _, _ := strings.Cut(s.Key(), "-"); kind {
			case "failed":
				return fmt.Errorf("403 in %s", s.Key())
			case "degraded":
				s.Report("pods", errors.New("watch broke"))
			case "slow":
				time.Sleep(time.Second)
			case "stuck":
				s.Go(func(context.Context) error { ignoresItsContext(r.release); return nil })
			}
			return nil
		}), "cache"))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- r.Lifecycle.Run(ctx, r) }()
	t.Cleanup(func() {
		close(r.release)
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	synctest.Wait()
	return r, cancel
}

func (r *rig) add(keys ...string) {
	for _, key := range keys {
		r.sink.Add(key, "v1")
	}
	synctest.Wait()
}

func get(h http.Handler, target, accept string) *httptest.ResponseRecorder {
	req, answer := httptest.NewRequest(http.MethodGet, target, nil), httptest.NewRecorder()
	req.Header.Set("Accept", accept)
	h.ServeHTTP(answer, req)
	return answer
}

type answer struct {
	Total, Matched int
	Keys           []struct {
		Key    string
		Stacks []struct {
			Subscriber, Frames string
			Goroutines         int
			Stuck              bool
		}
	}
}

func (r *rig) ask(t *testing.T, query string) (a answer, keys []string) {
	t.Helper()
	if err := json.Unmarshal(get(r.status, "/"+query, "*/*").Body.Bytes(), &a); err != nil {
		t.Fatal(err)
	}
	for _, key := range a.Keys {
		keys = append(keys, key.Key)
	}
	return a, keys
}

func TestReadyWaitsForTheSourceAndFirstAttemptsButNotForSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, shutDown := start(t)
		expect := func(health int, ready string) {
			t.Helper()
			synctest.Wait()
			got := get(statuspage.Ready(r.Lifecycle), "/", "")
			if line := fmt.Sprint(got.Code, " ", strings.TrimSpace(got.Body.String())); line != ready {
				t.Errorf("readiness is %q, want %q", line, ready)
			}
			if code := get(statuspage.Health(r.Lifecycle), "/", "").Code; code != health {
				t.Errorf("health is %d, want %d", code, health)
			}
		}
		r.sink.Report(errors.New("namespaces is forbidden"))
		expect(200, "503 the source has not synced: namespaces is forbidden")
		r.add("failed-a", "slow-a")
		r.sink.Synced()
		expect(200, "503 the initial keys are still starting")
		time.Sleep(time.Second)
		expect(200, "200 ok")
		r.add("slow-b")
		expect(200, "200 ok")
		shutDown()
		expect(503, "503 shutting down")
	})
}

func TestTheJSONKeepsItsShape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := start(t)
		r.add("failed-a")
		r.sink.Synced()
		r.sink.Report(errors.New("outage"))
		status, _ := r.Status("failed-a")
		since, retry := status.Since.Format(time.RFC3339Nano), status.NextRetry.Format(time.RFC3339Nano)
		failed := fmt.Sprintf(`"phase":"Failed","since":%q,"failures":1,"nextRetry":%q`, since, retry)
		want := `{"ready":true,"synced":true,"sourceError":"outage","details":{"shards":"1, 3"},` +
			`"totalSources":1,"unhealthySources":1,"sources":[{"name":"source 0","synced":true,"error":"outage"}],"total":1,` +
			`"phases":{"Active":0,"Degraded":0,"Failed":1,"Pending":0,"Starting":0,"Stopping":0},` +
			`"marks":{"departureFails":0,"draining":0,"held":0,"holdup":0,"stuck":0},` +
			`"bytes":1572864,"largest":[{"key":"failed-a","objects":3,"bytes":1572864}],"matched":1,` +
			`"keys":[{"key":"failed-a","version":"v1","wanted":true,"objects":3,"bytes":1572864,` + failed + `,"error":"subscriber app: 403 in failed-a","subscribers":[` +
			`{"name":"cache","phase":"Active","since":"` + since + `","failures":0},{"name":"app",` + failed + `,"error":"403 in failed-a"}]}]}` + "\n"
		if diff := cmp.Diff(want, get(r.status, "/", "").Body.String()); diff != "" {
			t.Error(diff)
		}
		if page := get(r.status, "/?format=html", "").Body.String(); !strings.Contains(page, "1.5 MiB<small>3 objects") {
			t.Errorf("the page lacks the usage: %s", page)
		}
	})
}

func TestTroubledKeysComeFirstAndAStuckOneHasItsStacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := start(t)
		const stuck = `stuck-"a", "tenure_key":"b"`
		r.add("b", "a", "degraded-a", "failed-a", stuck, "stuck-but-running")
		r.sink.Remove(stuck, lifecycle.Deleted)
		time.Sleep(time.Minute)
		a, keys := r.ask(t, "")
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
		if page := get(r.status, "/", "text/html").Body.String(); !strings.Contains(page, "ignoresItsContext") {
			t.Errorf("the page lacks the stack:\n%s", page)
		}
	})
}

func TestKeysAndErrorsStayText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := start(t)
		r.add(`failed-"><script>alert(1)</script>`)
		r.sink.Report(errors.New("<script>"))
		got := get(r.status, `/?key=%22%3E%3Cscript`, "text/html,*/*")
		page := got.Body.String()
		if strings.Contains(page, "<script") || strings.Count(page, "&lt;script&gt;alert(1)") != 3 || !strings.HasSuffix(page, "</html>\n") {
			t.Errorf("want the key and the error, escaped:\n%s", page)
		}
		if policy := got.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") {
			t.Errorf("Content-Security-Policy is %q", policy)
		}
	})
}

func TestTenThousandKeysArePagedAndSearchable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := start(t)
		for i := range 9_999 {
			r.sink.Add(fmt.Sprintf("a-%04d", i), "")
		}
		r.add("degraded-z")
		page := get(r.status, "/?format=html", "").Body.String()
		if rows := strings.Count(page, "<tbody>"); rows != 200 || !strings.Contains(page, "watch broke") || !strings.Contains(page, "offset=200") {
			t.Errorf("want 200 rows with the troubled key and a next page, got %d", rows)
		}
		for query, want := range map[string][]string{
			"?key=-7777": {"a-7777"}, "?phase=degraded": {"degraded-z"}, "?offset=1&limit=2": {"a-0000", "a-0001"}, "?offset=20000": nil,
		} {
			if a, keys := r.ask(t, query); !cmp.Equal(want, keys) || a.Total != 10_000 {
				t.Errorf("%s: got %v of %d, want %v", query, keys, a.Total, want)
			}
		}
		if page := get(r.status, "/?key=absent", "text/html").Body.String(); !strings.Contains(page, "check its label") {
			t.Errorf("the page does not say why a key may be missing:\n%s", page)
		}
	})
}

func TestABadQueryIsNamed(t *testing.T) {
	status := statuspage.Status(lifecycle.New[int](lifecycle.Options{}), statuspage.Options{})
	for _, name := range []string{"format", "phase", "mark", "sort", "limit", "offset", "sourceOffset"} {
		if got := get(status, "/?"+name+"=-1", ""); got.Code != http.StatusBadRequest || !strings.HasPrefix(got.Body.String(), name+" must") {
			t.Errorf("%s: got %d %s", name, got.Code, got.Body)
		}
	}
}

func Example() {
	lc := lifecycle.New[string](lifecycle.Options{})
	admin := http.NewServeMux()
	admin.Handle("/healthz", statuspage.Health(lc))
	admin.Handle("/readyz", statuspage.Ready(lc))
	admin.Handle("/status", statuspage.Status(lc, statuspage.Options{}))

	answer := httptest.NewRecorder()
	admin.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	fmt.Print(answer.Code, " ", answer.Body)
	// Output: 503 not started
}
