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
	output output
	exited chan struct{}
	err    error // set before exited closes
}

// Run starts the main package in a folder of the repository, such as
// "examples/fission", or in the file or folder at an absolute path, and kills it when ctx
// ends. The first call builds it, with the race detector if this program has it. The caller
// must call Stop or Wait.
func (c *Cluster) Run(ctx context.Context, folder string, args ...string) (*Process, error) {
	build, _ := c.builds.LoadOrStore(folder, sync.OnceValues(func() (string, error) { return c.build(folder) }))
	binary, err := build.(func() (string, error))()
	if err != nil {
		return nil, err
	}
	return start(ctx, binary, args...)
}

func start(ctx context.Context, binary string, args ...string) (*Process, error) {
	p := &Process{cmd: exec.CommandContext(ctx, binary, args...), exited: make(chan struct{})} //nolint:gosec // our own programs and servers
	p.cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		p.err = p.cmd.Wait()
	}()
	return p, nil
}

func (c *Cluster) build(folder string) (string, error) {
	binary := filepath.Join(c.dir, c.Name(filepath.Base(folder)))
	info, ok := debug.ReadBuildInfo()
	race := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	dir, target := c.Path(folder), "."
	if filepath.Ext(folder) == ".go" {
		dir, target = c.Path("examples"), folder
	} else if filepath.IsAbs(folder) {
		dir = folder
	}
	// Leaving out debug information shortens the link.
	cmd := exec.Command("go", "build", fmt.Sprintf("-race=%t", race), "-buildvcs=false", "-ldflags=-w", "-o", binary, target) //nolint:gosec // our own paths
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", folder, err, out)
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
		exited := p.HasExited() // first, so that the output below is complete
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
	if err := p.cmd.Process.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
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

type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
