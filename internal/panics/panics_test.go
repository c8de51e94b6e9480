package panics_test

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/panics"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

func TestCatchPassesResultsThrough(t *testing.T) {
	for _, want := range []error{nil, errBoom} {
		if got := panics.Catch(func() error { return want }); !errors.Is(got, want) || errors.Is(got, panics.Err) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestCatchKeepsThePanicsValueAndStack(t *testing.T) {
	err := panics.Catch(func() error { panic("oops") })
	if !errors.Is(err, panics.Err) || !strings.HasPrefix(err.Error(), "panic: oops") {
		t.Errorf("got %v", err)
	}
	assert.ErrorContains(t, err, "panics_test.go")
	if err := panics.Catch(func() error { panic(errBoom) }); !errors.Is(err, panics.Err) || !errors.Is(err, errBoom) {
		t.Errorf("got %v, want it to wrap the panic's error", err)
	}
}

func TestGuardReportsAGoroutineThatExits(t *testing.T) {
	outcome := make(chan error)
	go panics.Guard(func() error {
		runtime.Goexit()
		return nil
	}, func(err error) { outcome <- err })
	if err := <-outcome; !errors.Is(err, panics.Err) || !strings.Contains(err.Error(), "exited") {
		t.Errorf("got %v", err)
	}
}
