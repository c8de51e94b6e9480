// Package assert has the checks that the root module's tests share.
package assert

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// Equal fails the test unless got equals want. It takes an empty slice or map for a nil one, and compares errors
// with errors.Is. about names the values in the message.
func Equal[T any](t testing.TB, want, got T, about ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateErrors()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", strings.Join(about, " "), diff)
	}
}

// SameItems is Equal in any order.
func SameItems(t testing.TB, want, got []string) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.SortSlices(strings.Compare)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// NoError ends the test if err is not nil.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ErrorIs fails the test unless err is or wraps want.
func ErrorIs(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

// ErrorContains fails the test unless each of the parts is in err's text.
func ErrorContains(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

// AtMost fails the test if got is more than most. about names the value in the message.
func AtMost[T ~int | ~int32 | ~int64 | ~uint64 | ~float64](t testing.TB, most, got T, about string) {
	t.Helper()
	if got > most {
		t.Errorf("%s: got %v, want at most %v", about, got, most)
	}
}
