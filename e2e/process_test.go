package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

// runProgram starts a program, which the end of the test kills if the test has not stopped it. A test that
// fails shows the end of its output. The shared cluster builds all programs, so that each is built once.
func runProgram(t *testing.T, path string, args ...string) *testcluster.Process {
	t.Helper()
	process, err := shared.Run(t.Context(), path, args...)
	must(t, err)
	t.Cleanup(func() {
		_ = process.Wait()
		if t.Failed() {
			t.Logf("the end of the output of %s %q:\n%s", path, args, tail(process.Output(), 16<<10))
		}
	})
	return process
}

// tail returns at most the last n bytes of text.
func tail(text string, n int) string { return text[max(0, len(text)-n):] }

// awaitOutput returns the first match of pattern in what the process has written, and its groups.
func awaitOutput(t *testing.T, process *testcluster.Process, pattern string) []string {
	t.Helper()
	match, err := process.Await(t.Context(), pattern)
	must(t, err)
	return match
}

// expectFailure waits for the process, which must fail and print words.
func expectFailure(t *testing.T, process *testcluster.Process, words string) {
	t.Helper()
	err := process.Wait()
	if err == nil || !strings.Contains(process.Output(), words) {
		t.Errorf("the program ended with %v, want a failure that says %q", err, words)
	}
}

// listeningPorts returns the TCP ports that the process listens on, as Linux reports them.
func listeningPorts(t *testing.T, process *testcluster.Process) (ports []uint64) {
	t.Helper()
	proc := fmt.Sprintf("/proc/%d/", process.PID())
	descriptors, err := filepath.Glob(proc + "fd/*")
	must(t, err)
	open := map[string]bool{}
	for _, descriptor := range descriptors {
		// A descriptor may have been closed since the Glob.
		if target, err := os.Readlink(descriptor); err == nil {
			open[target] = true
		}
	}
	tables, err := filepath.Glob(proc + "net/tcp*")
	must(t, err)
	for _, table := range tables {
		content, err := os.ReadFile(table) //nolint:gosec // a child process, under /proc
		must(t, err)
		for line := range strings.Lines(string(content)) {
			const address, state, inode, listening = 1, 3, 9, "0A"
			row := strings.Fields(line)
			if row[state] == listening && open["socket:["+row[inode]+"]"] {
				_, hex, _ := strings.Cut(row[address], ":")
				port, err := strconv.ParseUint(hex, 16, 16)
				must(t, err)
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// fetch makes a request of a program's own server.
func fetch(t *testing.T, method, url string) (code int, body string, err error) {
	req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		return 0, "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, "", err
	}
	content, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(content), errors.Join(err, resp.Body.Close())
}

// awaitPage waits until url answers 200, with a body that matches every pattern. It returns that body.
func awaitPage(t *testing.T, url string, patterns ...string) (body string) {
	t.Helper()
	eventually(t, func() error {
		code, got, err := fetch(t, http.MethodGet, url)
		if err != nil {
			return err
		}
		body = got
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(body) {
				return fmt.Errorf("want %q in %s:\n%s", pattern, url, body)
			}
		}
		return differ("the status of "+url, http.StatusOK, code)
	})
	return body
}
