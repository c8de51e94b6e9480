package tenure_test

import (
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheQuickStartIsTheExample(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	if err != nil {
		t.Fatal(err)
	}
	example, err := os.ReadFile("example_test.go")
	if err != nil {
		t.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(readme), "```go\n")
	quickStart, _, _ := strings.Cut(rest, "```")
	if quickStart == "" || !strings.Contains(string(example), quickStart) {
		t.Errorf("the README's first Go block is not in example_test.go:\n%s", quickStart)
	}
}
