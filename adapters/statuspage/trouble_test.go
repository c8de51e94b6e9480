package statuspage_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/adapters/statuspage"
	"github.com/tenure/tenure/lifecycle"
)

// serve runs one subscriber with one start slot.
func serve(t *testing.T, start lifecycle.StartFunc[string]) *rig {
	r := &rig{Lifecycle: lifecycle.New[string](lifecycle.Options{MaxConcurrentStarts: 1})}
	r.status = statuspage.Status(r.Lifecycle, statuspage.Options{})
	if err := r.Register("app", start); err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- r.Lifecycle.Run(t.Context(), r) }()
	t.Cleanup(func() { <-done })
	synctest.Wait()
	return r
}

type pointerError struct{ text string }

func (e *pointerError) Error() string { return e.text }

func TestANilPointerAsAnErrorStillRenders(t *testing.T) {
	var nilPointer error = (*pointerError)(nil)
	for _, from := range []string{"start", "report", "source"} {
		t.Run(from, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer func() {
					if p := recover(); p != nil {
						t.Errorf("panic: %v", p)
					}
				}()
				r := serve(t, func(_ context.Context, s *scope) error {
					switch s.Key() {
					case "start":
						return nilPointer
					case "report":
						s.Report("topic", nilPointer)
					}
					return nil
				})
				r.add(from, "healthy")
				if from == "source" {
					r.sink.Report(nilPointer)
				}
				for _, accept := range []string{"application/json", "text/html"} {
					got := get(r.status, "/", accept)
					if body := got.Body.String(); got.Code != http.StatusOK || !strings.Contains(body, "healthy") || !strings.Contains(body, "nil") {
						t.Errorf("%s: got %d: %s", accept, got.Code, body)
					}
				}
			})
		})
	}
}

func TestAKeyThatWaitsForAStartSlotIsShownAsQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := serve(t, func(ctx context.Context, _ *scope) error { <-ctx.Done(); return nil })
		r.add("first", "second")
		for key, want := range map[string]bool{"first": false, "second": true} {
			if body := get(r.status, "/?key="+key, "*/*").Body.String(); strings.Contains(body, `"queued":true`) != want {
				t.Errorf("want queued to be %t in %s", want, body)
			}
		}
	})
}

func TestCountsOnlyNamesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := serve(t, func(context.Context, *scope) error { return errors.New("secret failure") })
		r.add("secret-tenant")
		r.sink.Report(errors.New("secret source"))
		r.Root().Report("secret kind", errors.New("secret cause"))
		r.ReportHoldup("secret-tenant", "secret work", errors.New("secret cause"))
		counts := statuspage.Status(r.Lifecycle, statuspage.Options{CountsOnly: true})
		for _, accept := range []string{"application/json", "text/html"} {
			body := get(counts, "/", accept).Body.String()
			if strings.Contains(body, "secret") || !strings.Contains(body, `"Failed":1`) && !strings.Contains(body, "1 Failed") {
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
