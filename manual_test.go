package tenure_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/internal/assert"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Clean(path))
	assert.NoError(t, err)
	return string(text)
}

// The examples module type-checks the Go code of every page. The functions on these pages also run.
func TestPagesShowTheCodeThatTheirTestsRun(t *testing.T) {
	declarations := regexp.MustCompile("(?s)```go\n((?:func|type) .*?)```")
	for page, test := range map[string]string{"README.md": "example_test.go", "docs/extending.md": "extending_test.go"} {
		blocks := declarations.FindAllStringSubmatch(read(t, page), -1)
		if len(blocks) == 0 {
			t.Errorf("%s has no Go code", page)
		}
		for _, block := range blocks {
			if !strings.Contains(read(t, test), block[1]) {
				t.Errorf("this block of %s is not in %s:\n%s", page, test, block[1])
			}
		}
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	docs, _ := filepath.Glob("docs/*.md")
	examples, _ := filepath.Glob("examples/*/README.md")
	link, heading := regexp.MustCompile(`\]\(([\w./-]*)(#[\w-]+)?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	for _, page := range append(append(docs, examples...), "README.md", "CHANGELOG.md") {
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(read(t, page), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			_, err := os.Stat(target)
			found := err == nil
			if found && match[2] != "" {
				found = false
				for _, title := range heading.FindAllStringSubmatch(read(t, target), -1) {
					found = found || match[2] == "#"+strings.NewReplacer(" ", "-", ".", "").Replace(strings.ToLower(title[1]))
				}
			}
			if !found {
				t.Errorf("%s links to %s%s, which does not exist", page, match[1], match[2])
			}
		}
	}
}
