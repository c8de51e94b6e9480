package statuspage_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/statuspage"
)

func TestReadyWaitsForTheSourceAndFirstAttemptsButNotForSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serveByName(t)
		expect := func(health int, ready string) {
			t.Helper()
			synctest.Wait()
			got := get(statuspage.Ready(f.Lifecycle), "/", "")
			if line := fmt.Sprint(got.Code, " ", strings.TrimSpace(got.Body.String())); line != ready {
				t.Errorf("readiness is %q, want %q", line, ready)
			}
			if code := get(statuspage.Health(f.Lifecycle), "/", "").Code; code != health {
				t.Errorf("health is %d, want %d", code, health)
			}
		}
		f.sink.Report(errors.New("namespaces is forbidden"))
		expect(200, "503 the source has not synced: namespaces is forbidden")
		f.add("failed-a", "slow-a")
		f.sink.Synced()
		expect(200, "503 the initial keys are still starting")
		time.Sleep(time.Second)
		expect(200, "200 ok")
		f.add("slow-b")
		expect(200, "200 ok")
		f.stop()
		expect(503, "503 shutting down")
	})
}
