package testcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Process is a running program of the repository.
type Process struct {
	cmd    *exec.Cmd
	output Log
	exited chan struct{}
	err    error // set before exited closes
}

// Run starts a program, and kills it when ctx ends. path is a folder of the repository, such as
// "examples/fission", or the absolute path of a folder or a Go file. The program may talk to any cluster.
// The first call for a path builds it, with the race detector if this process has that. The caller must
// call Stop or Wait.
func (c *Cluster) Run(ctx context.Context, path string, args ...string) (*Process, error) {
	build, _ := c.builds.LoadOrStore(path, sync.OnceValues(func() (string, error) { return c.build(path) }))
	binary, err := build.(func() (string, error))()
	if err != nil {
		return nil, err
	}
	return start(ctx, binary, args...)
}

func start(ctx context.Context, binary string, args ...string) (*Process, error) {
	cmd := exec.CommandContext(ctx, binary, args...) //nolint:gosec // our own programs and servers
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	// By default the race detector holds up each exit for a second.
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	cmd.Stdout = &p.output
	cmd.Stderr = &p.output
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		p.err = cmd.Wait()
	}()
	return p, nil
}

// build returns the path of the program's binary.
func (c *Cluster) build(path string) (string, error) {
	binary := filepath.Join(c.dir, c.Name(filepath.Base(path)))
	info, ok := debug.ReadBuildInfo()
	hasRace := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	dir := c.Path(path)
	target := "."
	switch {
	case filepath.Ext(path) == ".go":
		// A lone file takes its dependencies from the module of the examples.
		dir = c.Path("examples")
		target = path
	case filepath.IsAbs(path):
		dir = path
	}
	// Leaving out debug information shortens the link.
	args := []string{"build", fmt.Sprintf("-race=%t", hasRace), "-buildvcs=false", "-ldflags=-w", "-o", binary, target}
	cmd := exec.Command("go", args...) //nolint:gosec // our own paths
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", path, err, out)
	}
	return c.tether(binary)
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output returns what the process has written to stdout and stderr so far.
func (p *Process) Output() string { return p.output.String() }

// Await waits until the output matches the regular expression, and returns the
// match and its groups. It fails at once if the process exits without one.
func (p *Process) Await(ctx context.Context, pattern string) (match []string, err error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	err = Eventually(ctx, func() error {
		// This is asked first, so that the output below is complete if the process has exited.
		exited := p.HasExited()
		match = re.FindStringSubmatch(p.Output())
		if match == nil && !exited {
			return fmt.Errorf("no output matches %q", pattern)
		}
		return nil
	})
	if err == nil && match == nil {
		err = fmt.Errorf("no output matched %q before the process ended: %v", pattern, p.cmd.ProcessState)
	}
	return match, err
}

// Stop sends sig, unless the process has already exited, and then does as Wait.
func (p *Process) Stop(sig os.Signal) error {
	err := p.cmd.Process.Signal(sig)
	if err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return p.Wait()
}

// Wait returns nil once the process has exited with 0. It kills one that takes
// over a minute.
func (p *Process) Wait() error {
	select {
	case <-p.exited:
		return p.err
	case <-time.After(patience):
		err := p.cmd.Process.Kill()
		<-p.exited
		return errors.Join(fmt.Errorf("killed after it did not exit for %v", patience), err)
	}
}

// HasExited reports whether the process has ended, in which case its output is complete.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// A Log is text that may be read while it is written. The zero value is empty.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(b)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
