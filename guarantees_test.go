package tenure_test

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/assert"
)

func TestTheGuaranteesPageNamesOnlyTestsThatExist(t *testing.T) {
	// A conformance scenario counts once it is in the table that runs it.
	declaration := regexp.MustCompile(`(?m)^func (Test\w+)\(|^\t\t\{test: (\w+)`)
	repository, declared := os.DirFS("."), map[string]bool{}
	err := fs.WalkDir(repository, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(repository, path)
		for _, match := range declaration.FindAllStringSubmatch(string(source), -1) {
			declared[match[1]+match[2]] = true
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	page, err := fs.ReadFile(repository, "docs/guarantees.md")
	if err != nil {
		t.Fatal(err)
	}
	named := regexp.MustCompile("`(Test\\w+|[a-z]+[A-Z]\\w*)`").FindAllStringSubmatch(string(page), -1)
	if len(named) == 0 {
		t.Fatal("the page names no test")
	}
	for _, match := range named {
		if !declared[match[1]] {
			t.Errorf("there is no test %s", match[1])
		}
	}
}

func TestTheGuaranteesPageAgreesWithThePackageComment(t *testing.T) {
	words := func(path, end string) []string {
		text, _, _ := strings.Cut(read(t, path), end)
		_, text, _ = strings.Cut(text, "1. ")
		return regexp.MustCompile(`\w+`).FindAllString(text, -1)
	}
	want := words("lifecycle/doc.go", "\npackage ")
	if len(want) == 0 {
		t.Fatal("the package comment has no guarantees")
	}
	assert.Equal(t, want, words("docs/guarantees.md", "\n## "))
}
