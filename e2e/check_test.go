package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// differ returns an error that shows how got differs from want, or nil if it does not.
func differ[T any](what string, want, got T) error {
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		return fmt.Errorf("%s (-want +got):\n%s", what, diff)
	}
	return nil
}

// eventually ends the test unless check returns nil within a minute.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	must(t, testcluster.Eventually(t.Context(), check))
}

// patiently is eventually for a wait that may span two of an informer's
// backoffs, which last up to a minute each.
func patiently(t *testing.T, check func() error) {
	t.Helper()
	for range 2 {
		if testcluster.Eventually(t.Context(), check) == nil {
			return
		}
	}
	eventually(t, check)
}

// about says what err concerns. It returns nil for nil.
func about(subject string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", subject, err)
}

// isRefusalWith returns nil if err is a 403 that has text in it.
func isRefusalWith(err error, text string) error {
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), text) {
		return fmt.Errorf("want a 403 that says %q, and got %q", text, fmt.Sprint(err))
	}
	return nil
}

// concurrently starts a subtest that runs beside its siblings at once. Unlike t.Parallel, it takes no
// -parallel slot of its own, and so does not wait behind all other tests. That suits subtests that mostly
// sleep. The caller must call subtests.Wait before it returns.
func concurrently(t *testing.T, subtests *sync.WaitGroup, name string, test func(*testing.T)) {
	subtests.Go(func() { t.Run(name, test) })
}

// A journal records what happened in each namespace.
type journal struct {
	mu    sync.Mutex
	lines map[string][]string
}

func (j *journal) note(namespace, format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.lines == nil {
		j.lines = map[string][]string{}
	}
	j.lines[namespace] = append(j.lines[namespace], fmt.Sprintf(format, args...))
}

// recorded returns an error unless the journal has exactly these lines for namespace.
func (j *journal) recorded(namespace string, want ...string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return differ("events", want, j.lines[namespace])
}

func (j *journal) forget() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = nil
}
