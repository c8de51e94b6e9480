// Package manual type-checks the Go code in the README and docs. It is in this module
// because the examples depend on all that the manual shows.
package manual

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheManualsGoCodeCompiles(t *testing.T) {
	c := newChecker(t)
	pages, _ := filepath.Glob("../../../docs/*.md")
	if len(pages) == 0 {
		t.Fatal("found no page")
	}
	for _, page := range append(pages, "../../../README.md") {
		text, err := os.ReadFile(filepath.Clean(page))
		if err == nil {
			err = c.check(page, string(text))
		}
		if err != nil {
			t.Error(err)
		}
	}
	for _, wrong := range []string{"lc.Unregister()", `err = lc.Add("blue")`, "func f() { undefined() }", "package main\nimport \"os\"", "if {"} {
		if c.check("wrong.md", "```go\n"+wrong+"\n```") == nil {
			t.Errorf("%q passes", wrong)
		}
	}
}

type checker struct {
	given    string
	files    *token.FileSet
	importer types.Importer
}

func newChecker(t *testing.T) checker {
	given, err := os.ReadFile("testdata/given.go")
	if err != nil {
		t.Fatal(err)
	}
	// With this test's own race setting, the packages have been compiled already.
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	args := []string{"list", fmt.Sprint("-race=", race), "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}
	for _, path := range regexp.MustCompile(`(?m)^\t(?:\w+ )?"(.+)"$`).FindAllSubmatch(given, -1) {
		args = append(args, string(path[1]))
	}
	list := exec.CommandContext(t.Context(), "go", args...) //nolint:gosec // our own imports
	list.Stderr = t.Output()
	listed, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(listed)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	files := token.NewFileSet()
	return checker{string(given), files, importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[path])
	})}
}

// check takes each block of a page as a whole program, as declarations, or as statements.
func (c checker) check(page, text string) (err error) {
	fragments := c.given
	for _, at := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatchIndex(text, -1) {
		block := text[at[2]:at[3]]
		located := fmt.Sprintf("\n//line %s:%d\n%s", page, strings.Count(text[:at[2]], "\n")+1, block)
		switch first, _, _ := strings.Cut(block, " "); first {
		case "package":
			err = errors.Join(err, c.typeCheck(located, true))
		case "func", "type":
			fragments += located
		default:
			fragments += "func _() error {" + located + "return nil }\n"
		}
	}
	return errors.Join(err, c.typeCheck(fragments, false))
}

// typeCheck lets a fragment leave its variables and imports unused.
func (c checker) typeCheck(source string, whole bool) error {
	file, err := parser.ParseFile(c.files, "given.go", source, 0)
	if err != nil {
		return err
	}
	unused := regexp.MustCompile(`declared and not used|imported (as \w+ )?and not used`)
	config := types.Config{Importer: c.importer, Error: func(found error) {
		if whole || !unused.MatchString(found.Error()) {
			err = errors.Join(err, found)
		}
	}}
	_, _ = config.Check("manual", c.files, []*ast.File{file}, nil) // Error has had them all
	return err
}
