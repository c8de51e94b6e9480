package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/adapters/events"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/offboard"
)

// A journal keeps the lines of a log, and a line for each Event.
type journal struct {
	mu    sync.Mutex
	lines []string
}

// options returns those of a Lifecycle that logs to j.
func (j *journal) options() lifecycle.Options {
	withoutTime := func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return attr
	}
	handler := slog.NewTextHandler(j, &slog.HandlerOptions{ReplaceAttr: withoutTime})
	return lifecycle.Options{Logger: slog.New(handler)}
}

func (j *journal) add(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
}

func (j *journal) Write(line []byte) (int, error) {
	j.add(strings.TrimSpace(string(line)))
	return len(line), nil
}

// Event implements events.Recorder.
func (j *journal) Event(_ runtime.Object, eventType, reason, message string) {
	j.add(eventType + " " + reason + ": " + message)
}

// want checks that the lines which contain filter are as many as parts, and that each has its part.
func (j *journal) want(t *testing.T, filter string, parts ...string) {
	t.Helper()
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	var got []string
	for _, line := range j.lines {
		if !strings.Contains(line, filter) {
			continue
		}
		if i := len(got); i < len(parts) && strings.Contains(line, parts[i]) {
			line = parts[i]
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(parts, got); diff != "" {
		t.Errorf("lines with %q (-want +got):\n%s", filter, diff)
	}
}

func TestAMissingRoleBindingIsReportedOnceForAllKinds(t *testing.T) {
	var j journal
	opts := rigOptions{tenants: controllerruntime.Options{Lifecycle: j.options()}}
	withCache(t, opts, func(t *testing.T, r *rig) {
		events.Record(r.tenants.Lifecycle(), &j, events.Namespace)
		// The kind that is refused last changes from time to time.
		var slowest atomic.Value
		slowest.Store("configmaps")
		r.server.onRequest = func(req *http.Request) {
			time.Sleep(time.Millisecond)
			if path.Base(req.URL.Path) == slowest.Load() {
				time.Sleep(100 * time.Millisecond)
			}
		}
		r.server.fail("early", http.StatusForbidden)
		r.server.fail("late", http.StatusForbidden)

		// One tenant runs before the kinds are known, as at an operator's boot.
		r.start("early")
		for _, kind := range []client.Object{&corev1.ConfigMap{}, &corev1.Secret{}} {
			_, err := r.cache.GetInformer(t.Context(), kind, cache.BlockUntilSynced(false))
			must(t, err)
		}
		r.addTenant("late")
		for _, resource := range []string{"configmaps", "secrets", "configmaps"} {
			slowest.Store(resource)
			time.Sleep(2 * time.Minute)
		}

		j.want(t, `level=WARN msg="subscriber is degraded"`, "key=early")
		for _, name := range []string{"early", "late"} {
			j.want(t, `level=WARN msg="subscriber failed" key=`+name, `err="configmaps: `)
			j.want(t, "Warning Failed: The tenant "+name, "subscriber cache: configmaps: ")
		}
		j.want(t, "Warning Degraded", "early")
		for _, line := range j.lines {
			if strings.Count(line, "secrets is forbidden") > 1 {
				t.Errorf("a line has an error twice: %s", line)
			}
		}
	})
}

func TestADrainLogsWhatItRemovedAndWhatIsLeft(t *testing.T) {
	var j journal
	opts := controllerruntime.Options{Finalizers: []string{"example.com/thing"}, Lifecycle: j.options()}
	withManager(t, rigOptions{tenants: opts}, func(t *testing.T, r *rig) {
		r.addController(doNothing)
		r.create("right", "x", "example.com/thing", "other.io/b")
		r.create("right", "y", "example.com/thing", "other.io/b", "example.com/a")
		r.create("right", "z")
		r.create("foreign", "x", "other.io/b", "example.com")
		r.create("mistyped", "x", "example.com/things")
		for i := range 30 {
			r.create("crowded", fmt.Sprint("x", i), fmt.Sprintf("a.io/%02d", 29-i), "example.com/things")
		}
		names := []string{"right", "foreign", "mistyped", "crowded", "empty"}
		r.start(names...)
		for _, name := range names {
			<-r.deselect(name)
		}

		j.want(t, `level=INFO msg="drain`,
			`key=right removedFromObjects=2 otherFinalizers="example.com/a, other.io/b"`,
			`key=foreign removedFromObjects=0 otherFinalizers="example.com, other.io/b"`,
			`key=empty removedFromObjects=0 otherFinalizers=""`,
		)
		j.want(t, `level=WARN msg="drain`,
			`key=mistyped removedFromObjects=0 otherFinalizers=example.com/things finalizers=example.com/thing`,
			`a.io/08, a.io/09 and more" finalizers=example.com/thing sameDomain=example.com/things`,
		)
	})
}

func TestADrainCountsTheObjectsOfAllItsAttempts(t *testing.T) {
	var j journal
	opts := controllerruntime.Options{Finalizers: []string{"example.com/thing"}, Lifecycle: j.options()}
	withManager(t, rigOptions{tenants: opts}, func(t *testing.T, r *rig) {
		// The first attempt strips x, and fails at y.
		failOnce := sync.OnceFunc(func() {
			r.server.fail("a", http.StatusInternalServerError)
			time.AfterFunc(10*time.Second, func() { r.server.fail("a", 0) })
		})
		r.server.onRequest = func(req *http.Request) {
			if path.Base(req.URL.Path) == "y" {
				failOnce()
			}
		}
		r.addController(doNothing)
		r.create("a", "x", "example.com/thing")
		r.create("a", "y", "example.com/thing")
		r.start("a")
		<-r.deselect("a")
		j.want(t, `msg="drain`, "key=a removedFromObjects=2")
	})
}

func TestADrainThatAnEarlierRunBeganDoesNotDoubtTheNames(t *testing.T) {
	var j journal
	var crash chan error
	before := lifecycle.StartFunc[string](func(_ context.Context, scope *lifecycle.Scope[string]) error {
		scope.Go(func(ctx context.Context) error {
			select {
			case err := <-crash:
				return err
			case <-ctx.Done():
				return nil
			}
		})
		return nil
	})
	opts := controllerruntime.Options{Finalizers: []string{"example.com/thing"}, Before: before, Lifecycle: j.options()}
	withManager(t, rigOptions{tenants: opts}, func(t *testing.T, r *rig) {
		crash = make(chan error)
		// The first run strips x, and the server fails from y on.
		failOnce := sync.OnceFunc(func() { r.server.fail("a", http.StatusInternalServerError) })
		var requests atomic.Int32
		r.server.onRequest = func(req *http.Request) {
			requests.Add(1)
			if path.Base(req.URL.Path) == "y" {
				failOnce()
			}
		}
		r.addController(doNothing)
		r.create("a", "x", "example.com/thing", "example.com/sibling")
		r.create("a", "y", "example.com/thing")
		r.start("a")
		stopped := r.deselect("a")
		time.Sleep(5 * time.Minute)
		// The drain's backoff is long by now, so just after an attempt the tenant restarts before the next.
		for seen := requests.Load(); requests.Load() == seen; {
			r.settle()
		}
		r.delete("a", "y")
		r.server.fail("a", 0)
		crash <- errors.New("crash")
		<-stopped
		j.want(t, `msg="drain`, `level=INFO msg="drain has finished" key=a removedFromObjects=0 otherFinalizers=example.com/sibling`)
	})
}

func TestOffboardingWithoutRecordsIsWarnedOfAtTheStart(t *testing.T) {
	finalizers := []string{"example.com/thing"}
	departed := func(context.Context, offboard.Departure[string]) error { return nil }
	records := controllerruntime.Records{Namespace: "own", Name: "app"}
	warning := []string{"level=WARN"}
	for name, test := range map[string]struct {
		opts controllerruntime.Options
		want []string
	}{
		"neither":    {},
		"finalizers": {opts: controllerruntime.Options{Finalizers: finalizers}, want: warning},
		"departed":   {opts: controllerruntime.Options{Departed: departed}, want: warning},
		"both":       {opts: controllerruntime.Options{Finalizers: finalizers, Departed: departed}, want: warning},
		"records":    {opts: controllerruntime.Options{Finalizers: finalizers, Records: records}},
	} {
		t.Run(name, func(t *testing.T) {
			var j journal
			test.opts.Lifecycle = j.options()
			withCache(t, rigOptions{tenants: test.opts}, func(t *testing.T, r *rig) {
				r.start()
				j.want(t, "without Options.Records", test.want...)
			})
		})
	}
}
