package lifecycle_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// A logRecorder keeps what a Logger writes at the default level.
type logRecorder struct {
	blocked <-chan struct{} // if set, writes wait for it

	mu    sync.Mutex
	lines []logLine
	size  int
}

type logLine struct {
	Time                 time.Time
	Level, Msg, Key, Err string
	Source               string
	Count                int
}

func withLog(t *testing.T, test func(*testing.T, *rig, *logRecorder)) {
	t.Helper()
	log := &logRecorder{}
	opts := lifecycle.Options{Logger: slog.New(slog.NewJSONHandler(log, nil))}
	withRig(t, opts, func(t *testing.T, r *rig) { test(t, r, log) })
}

func (b *logRecorder) Write(p []byte) (int, error) {
	if b.blocked != nil {
		<-b.blocked
	}
	var line logLine
	err := json.Unmarshal(p, &line)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines = append(b.lines, line)
	b.size += len(p)
	return len(p), err
}

// take returns the new lines and their size, once all goroutines are at rest.
func (b *logRecorder) take() (lines []logLine, size int) {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	lines, size = b.lines, b.size
	b.lines, b.size = nil, 0
	return lines, size
}

// assertGained checks the level and message of the new lines, except those on a key's phase.
func (b *logRecorder) assertGained(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	lines, _ := b.take()
	for _, line := range lines {
		if line.Msg != "key changed" {
			got = append(got, line.Level+" "+line.Msg)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("logged %d lines, beginning %q; want %q", len(got), got[:min(len(got), 4)], want)
	}
}

// A reporter is one of the two ways to report a problem while running on, and the lines that it causes.
type reporter struct {
	begin                       func(*rig) (report func(error))
	problem, reminder, recovery string
}

func forEachReporter(t *testing.T, test func(*testing.T, reporter, func(error), *logRecorder)) {
	for name, c := range map[string]reporter{
		"scope": {func(r *rig) func(error) {
			scopes := r.scopes("s")
			r.run(nil)
			r.add("a")
			s := <-scopes
			return func(err error) { s.Report("topic", err) }
		}, "WARN subscriber is degraded", "WARN key is still in trouble", "INFO subscriber recovered"},
		"source": {func(r *rig) func(error) { return r.runSourced().Report },
			"WARN source is in trouble", "WARN source is still in trouble", "INFO source recovered"},
	} {
		t.Run(name, func(t *testing.T) {
			withLog(t, func(t *testing.T, r *rig, log *logRecorder) { test(t, c, c.begin(r), log) })
		})
	}
}

func TestManyProblemsLogLittle(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		scopes := r.scopes("s")
		r.run(nil)
		r.add("a")
		reportMany(<-scopes, 1000)
		if _, size := log.take(); size == 0 || size > 100<<10 {
			t.Errorf("1,000 problems logged %d bytes", size)
		}
	})
}

func TestAFailedStartIsLoggedWhenItAppearsChangesAndHeals(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		var problem atomic.Int32
		r.register("s", func(context.Context, *scope) error {
			if n := problem.Load(); n > 0 {
				return numberedError(n)
			}
			return nil
		})
		problem.Store(1)
		r.runSourced().Add("a", "")
		time.Sleep(10 * time.Minute)
		log.assertGained(t, "WARN subscriber failed")
		problem.Store(2)
		time.Sleep(10 * time.Minute)
		log.assertGained(t, "WARN subscriber failed")
		problem.Store(0)
		time.Sleep(2 * time.Hour)
		log.assertGained(t, "INFO subscriber recovered")
	})
}

func TestAReportIsLoggedWhenItAppearsChangesAndHeals(t *testing.T) {
	forEachReporter(t, func(t *testing.T, c reporter, report func(error), log *logRecorder) {
		for i := range 8 {
			report(numberedError(i))
			report(numberedError(i))
			log.assertGained(t, c.problem)
		}
		for i := range 80 {
			report(numberedError(i % 8))
			time.Sleep(time.Second)
		}
		log.assertGained(t)
		report(nil)
		log.assertGained(t, c.recovery)
	})
}

func TestALastingProblemIsLoggedHourly(t *testing.T) {
	forEachReporter(t, func(t *testing.T, c reporter, report func(error), log *logRecorder) {
		report(errBoom)
		log.assertGained(t, c.problem)
		time.Sleep(3*time.Hour + time.Minute)
		log.assertGained(t, c.reminder, c.reminder, c.reminder)
		report(nil)
		time.Sleep(3 * time.Hour)
		log.assertGained(t, c.recovery)
	})
}

func TestAPermanentFailureIsLoggedHourly(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		r.register("s", func(context.Context, *scope) error { return lifecycle.Permanent(errBoom) })
		r.runSourced().Add("a", "")
		log.assertGained(t, "WARN subscriber failed")
		time.Sleep(2*time.Hour + time.Minute)
		lines, _ := log.take()
		assert.Equal(t, 2, len(lines))
		for _, line := range lines {
			assert.Equal(t, []string{"WARN", "key is still in trouble", "a"}, []string{line.Level, line.Msg, line.Key})
			assert.Equal(t, true, strings.Contains(line.Err, "boom"))
		}
	})
}

func TestFlappingIsLoggedEverMoreRarely(t *testing.T) {
	for name, next := range map[string]func(int) error{
		"flapping":      func(i int) error { return []error{errBoom, nil}[i%2] },
		"changing text": func(i int) error { return numberedError(i) },
	} {
		t.Run(name, func(t *testing.T) {
			forEachReporter(t, func(t *testing.T, _ reporter, report func(error), log *logRecorder) {
				changes := 0
				// The limits allow for each line of trouble to bring two of recovery.
				for _, period := range []struct {
					steps int
					step  time.Duration
					most  int
				}{{600, time.Second, 60}, {600, time.Minute, 35}, {600, time.Minute, 30}} {
					for range period.steps {
						report(next(changes))
						changes++
						time.Sleep(period.step)
					}
					if lines, _ := log.take(); len(lines) < 4 || len(lines) > period.most {
						t.Fatalf("%d changes, %v apart, logged %d lines; want 4 to %d",
							period.steps, period.step, len(lines), period.most)
					}
				}
			})
		})
	}
}

func TestForbiddenNamespacesLogUnder50MiBADay(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		const keys, hours = 10, 4
		r.register("informers", func(_ context.Context, s *scope) error {
			return fmt.Errorf(`configmaps is forbidden: User "system:serviceaccount:platform:controller" `+
				`cannot list resource "configmaps" in API group "" in the namespace %q`, s.Key())
		})
		addMany(r.runSourced(), keys)
		time.Sleep(30 * time.Minute)
		log.take()
		time.Sleep(hours * time.Hour)
		lines, size := log.take()
		if daily := size * (2000 / keys) * (24 / hours) >> 20; daily >= 50 {
			t.Errorf("2,000 keys would log %d MiB a day", daily)
		}
		assert.Equal(t, keys*hours, len(lines))
	})
}

func TestABlockedLogDropsRecordsAndCountsThem(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		const keys, backlog = 9000, 8192
		opened, open := r.gate()
		log.blocked = opened
		r.register("s", func(context.Context, *scope) error { return lifecycle.Permanent(errBoom) })
		r.run(nil)
		for range keys {
			assertError(t, r.Add(t.Context(), "a"), errBoom)
			r.remove("a")
		}
		open()
		lines, _ := log.take()
		written, dropped := 0, 0
		for _, line := range lines {
			switch line.Level + " " + line.Msg {
			case "WARN subscriber failed":
				written++
			case "WARN log records were dropped":
				dropped += line.Count
			}
		}
		if written == 0 || written > backlog+1 || written+dropped < keys {
			t.Errorf("of %d failures, %d were written and %d counted as dropped", keys, written, dropped)
		}
	})
}

func TestABlockedLogStopsGrowing(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		log.blocked, _ = r.gate()
		r.register("s", func(context.Context, *scope) error { return errBoom })
		addMany(r.runSourced(), 300)
		time.Sleep(10 * time.Minute) // enough to fill the backlog
		synctest.Wait()
		before := liveMemory()
		time.Sleep(10 * time.Minute)
		synctest.Wait()
		if grown := (liveMemory() - before) / (1 << 20); grown > 1 {
			t.Errorf("memory grew by %.1f MiB in 10 minutes", grown)
		}
	})
}

func TestAShutdownOfManyKeysDropsNoRecord(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		r.register("s", func(context.Context, *scope) error { return nil })
		addMany(r.runSourced(), 6000)
		log.take()
		assert.NoError(t, r.shutdown())
		lines, _ := log.take()
		assert.Equal(t, 6000, len(lines))
	})
}

func TestFlappingLeavesRoomInTheLogForOtherKeys(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		opened, open := r.gate()
		log.blocked = opened
		scopes := r.scopes("s")
		sink := r.runSourced()
		sink.Add("noisy", "")
		noisy := <-scopes
		sink.Add("quiet", "")
		quiet := <-scopes
		synctest.Wait()
		for i := range 10_000 {
			for _, err := range []error{errBoom, fmt.Errorf("problem %d", i), nil} {
				noisy.Report("topic", err)
				sink.Report(err)
			}
		}
		quiet.Report("topic", errBoom)
		open()
		lines, _ := log.take()
		want := logLine{Time: lines[0].Time, Level: "WARN", Msg: "subscriber is degraded", Key: "quiet", Err: "topic: boom"}
		assert.Equal(t, want, lines[len(lines)-1])
	})
}

// outage returns the same problem for each attempt, with other particulars.
func outage(attempt int) error {
	return fmt.Errorf(`Get "https://10.0.0.1/api/v1/pods?timeoutSeconds=%d": read tcp 10.0.0.2:%d: %w`,
		300+attempt, 40000+attempt, errBoom)
}

func TestAProblemWhoseTextVariesIsLoggedOnceAndThenHourly(t *testing.T) {
	forEachReporter(t, func(t *testing.T, c reporter, report func(error), log *logRecorder) {
		for attempt := range 400 {
			report(outage(attempt))
			time.Sleep(10 * time.Second)
		}
		log.assertGained(t, c.problem, c.reminder)
	})
}

func TestAPanicThatRecursIsLoggedOnceAndThenHourly(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		r.register("s", func(_ context.Context, s *scope) error { panic(fmt.Sprintf("no handler at %p", s)) })
		r.runSourced().Add("a", "")
		time.Sleep(61 * time.Minute)
		log.assertGained(t, "WARN subscriber failed", "WARN key is still in trouble")
	})
}

func TestTheRootLogsTheProblemThatIsNew(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		r.run(nil)
		for i := range 8 {
			r.Root().Report(fmt.Sprint("kind-", i), errBoom)
		}
		log.take()
		r.Root().Report("kind-3", errors.New("forbidden"))
		lines, _ := log.take()
		want := logLine{Time: lines[0].Time, Level: "ERROR", Msg: "shared work is in trouble", Err: "kind-3: forbidden"}
		assert.Equal(t, []logLine{want}, lines)
	})
}

func TestManyItemsWithOneProblemAreOneLineAndHideNoOther(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		scopes := r.scopes("s")
		r.run(nil)
		r.add("a")
		s := <-scopes
		for i := range 50 {
			s.Report(fmt.Sprint("item ", i), errBoom)
			time.Sleep(time.Minute)
		}
		log.assertGained(t, "WARN subscriber is degraded")
		s.Report("item 20", errors.New("forbidden"))
		lines, _ := log.take()
		assert.Equal(t, 1, len(lines))
		assert.Equal(t, true, strings.Contains(lines[0].Err, "item 20: forbidden"), lines[0].Err)
	})
}

func TestAProblemThatReturnsLongAfterIsLoggedAgain(t *testing.T) {
	forEachReporter(t, func(t *testing.T, c reporter, report func(error), log *logRecorder) {
		report(errBoom)
		report(errors.New("forbidden"))
		time.Sleep(50 * time.Minute)
		log.take()
		report(errBoom)
		log.assertGained(t, c.problem)
	})
}

func TestAGoroutineThatKeepsFailingIsLoggedOnceAndRecoversWhenItLasts(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		var isMended atomic.Bool
		r.register("s", func(_ context.Context, s *scope) error {
			s.Go(func(context.Context) error {
				time.Sleep(time.Millisecond)
				if !isMended.Load() {
					panic("no handler")
				}
				return nil
			})
			return nil
		})
		r.runSourced().Add("a", "")
		time.Sleep(50 * time.Minute)
		log.assertGained(t, "WARN subscriber failed")
		isMended.Store(true)
		time.Sleep(2 * time.Minute)
		log.assertGained(t, "INFO subscriber recovered")
	})
}

func TestAFailingKeyThatComesAndGoesIsDamped(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		r.register("s", func(context.Context, *scope) error { return lifecycle.Permanent(errBoom) })
		sink := r.runSourced()
		for range 600 {
			sink.Add("a", "")
			time.Sleep(time.Second)
			<-sink.Remove("a", lifecycle.Deselected)
		}
		lines, _ := log.take()
		warnings := len(slices.DeleteFunc(lines, func(line logLine) bool { return line.Level != "WARN" }))
		assert.Equal(t, true, warnings >= 10 && warnings <= 20, fmt.Sprint(warnings))
	})
}

func TestABlockedLogKeepsTheLatestRecordOfAFlappingProblem(t *testing.T) {
	forEachReporter(t, func(t *testing.T, c reporter, report func(error), log *logRecorder) {
		log.take()
		opened := make(chan struct{})
		log.blocked = opened
		for range 100 {
			report(errBoom)
			report(nil)
		}
		report(errors.New("forbidden"))
		close(opened)
		lines, _ := log.take()
		last := lines[len(lines)-1]
		assert.Equal(t, c.problem, last.Level+" "+last.Msg)
		assert.Equal(t, true, strings.HasSuffix(last.Err, "forbidden"), last.Err)
	})
}

func TestFlappingAfterACrashLeavesNoRecoveriesWaiting(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		scopes := r.scopes("s")
		r.run(nil)
		r.add("a")
		(<-scopes).Go(func(context.Context) error { return errBoom })
		s := <-scopes
		synctest.Wait()
		before := liveMemory()
		for range 10_000 {
			s.Report("topic", errBoom)
			s.Report("topic", nil)
			time.Sleep(time.Millisecond)
		}
		log.take()
		if grown := (liveMemory() - before) / (1 << 20); grown > 1 {
			t.Errorf("memory grew by %.1f MiB", grown)
		}
		time.Sleep(59 * time.Second)
		log.assertGained(t)
		time.Sleep(2 * time.Second)
		log.assertGained(t, "INFO subscriber recovered")
	})
}

func textLogger(out *bytes.Buffer) *slog.Logger {
	return slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

func TestLoggerReceivesChangesAndFailures(t *testing.T) {
	var out bytes.Buffer
	withRig(t, lifecycle.Options{Logger: textLogger(&out)}, func(t *testing.T, r *rig) {
		attempts := 0
		r.register("s", func(_ context.Context, s *scope) error {
			attempts++
			if attempts == 1 {
				return errBoom
			}
			s.Go(func(ctx context.Context) error {
				time.Sleep(time.Second)
				s.Report("watch", errBoom)
				<-ctx.Done()
				time.Sleep(time.Minute)
				return nil
			})
			return nil
		})
		sink := r.runSourced()
		sink.Report(errBoom)
		sink.Report(nil)
		sink.Report(nil)
		sink.Add("a", "")
		time.Sleep(time.Minute)
		<-sink.Remove("a", lifecycle.Deleted)
		assert.NoError(t, r.shutdown())
		assert.Equal(t, []string{
			`level=WARN msg="source is in trouble" err=boom source="source 0"`,
			`level=INFO msg="source recovered" source="source 0"`,
			`level=WARN msg="subscriber failed" key=a phase=Stopping subscriber=s cause=failed err=boom`,
			`level=INFO msg="subscriber recovered" key=a phase=Active subscriber=s`,
			`level=INFO msg="key changed" key=a phase=Active`,
			`level=WARN msg="subscriber is degraded" key=a phase=Degraded subscriber=s err="watch: boom"`,
			`level=ERROR msg="subscriber is stuck" key=a phase=Stopping subscriber=s cause=removed err="still running after its deadline"`,
			`level=INFO msg="key changed" key=a phase=Stopped cause=removed`,
		}, strings.Split(strings.TrimSpace(out.String()), "\n"))
	})
}
