package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

var (
	crashLine      = regexp.MustCompile(`WARNING: DATA RACE|(?m:^panic: |^fatal error: )|Observed a panic`)
	electedLine    = regexp.MustCompile(`(?i)successfully acquired lease`)
	lostLeaseLine  = regexp.MustCompile(`(?m)^operator: leader election lost`)
	failedBootLine = regexp.MustCompile(`(?m)^operator: .*failed to get server groups`)
	departedLine   = regexp.MustCompile(`departed namespace=(\S+) reason=(\w+)\n`)
)

// A stormReplica is like a pod: a series of processes, each started when the last has exited.
type stormReplica struct {
	storm  *storm
	name   string
	random stormRandom
	proxy  *testcluster.Proxy
	flags  []string

	mu sync.Mutex
	// processes are all so far. Only the last may be running.
	processes []*stormProcess
	// isStopped says that the storm has ended the last process, and wants no other yet.
	isStopped bool
	isCutOff  bool
}

// A stormProcess is a process, with the facts that may explain its exit. Its replica's lock guards those.
type stormProcess struct {
	*testcluster.Process
	name      string
	signal    syscall.Signal
	wasCutOff bool
}

func startStormReplica(s *storm, suffix string) *stormReplica {
	t := s.t
	r := &stormReplica{storm: s, name: s.name + "-" + suffix, proxy: newProxy(t, s.cluster)}
	r.random = newStormRandom(r.name)
	r.flags = s.in.flags(t, r.proxy)
	must(t, r.start())

	// The folder may be a temporary one. Asking for it first has it removed after the cleanup below.
	dir := t.ArtifactDir()
	var kubelet sync.WaitGroup
	kubelet.Go(r.restartAfterExits)
	t.Cleanup(func() {
		kubelet.Wait()
		r.saveOutput(dir)
	})
	return r
}

// restartAfterExits plays the kubelet until the test ends.
func (r *stormReplica) restartAfterExits() {
	ctx := r.storm.t.Context()
	for pauseInStorm(ctx, time.Second) == nil {
		r.mu.Lock()
		var err error
		if !r.isStopped && r.last().HasExited() {
			err = r.startLocked()
		}
		r.mu.Unlock()
		if err != nil && ctx.Err() == nil {
			r.storm.t.Error(err)
		}
	}
}

// last returns the latest process. The caller holds r.mu.
func (r *stormReplica) last() *stormProcess { return r.processes[len(r.processes)-1] }

func (r *stormReplica) start() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isStopped = false
	return r.startLocked()
}

func (r *stormReplica) startLocked() error {
	process, err := shared.Run(r.storm.t.Context(), operatorExample, r.flags...)
	if err != nil {
		return err
	}
	name := fmt.Sprint(r.name, len(r.processes)+1)
	r.processes = append(r.processes, &stormProcess{Process: process, name: name, wasCutOff: r.isCutOff})
	r.storm.note(r.name, "start "+name)
	return nil
}

// stop returns once the process has exited. checkProcesses judges how it did.
func (r *stormReplica) stop(ctx context.Context, signal syscall.Signal) error {
	r.mu.Lock()
	r.isStopped = true
	p := r.last()
	p.signal = signal
	r.mu.Unlock()

	if signal == syscall.SIGTERM {
		// Any program dies of a SIGTERM that comes before its handler. The first output comes after.
		err := awaitInStorm(ctx, func() error {
			return differ(p.name+" has begun", true, p.Output() != "" || p.HasExited())
		})
		if err != nil {
			return err
		}
	}
	r.storm.note(r.name, fmt.Sprintf("%s is %v", p.name, signal))
	_ = p.Stop(signal)
	return nil
}

func (r *stormReplica) setProxy(mode testcluster.Mode) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isCutOff = mode != testcluster.Pass
	if r.isCutOff {
		r.last().wasCutOff = true
	}
	return r.proxy.Set(mode)
}

// runRound causes faults until they and the pauses between them add up to a round.
func (r *stormReplica) runRound(ctx context.Context) error {
	for left := stormRoundLength; left > 0; {
		// The longer faults outlast a grace period and a Lease.
		calm := min(left, r.random.between(2*time.Second, 14*time.Second))
		length := min(left-calm, r.random.between(0, 18*time.Second))
		left -= calm + length
		if err := pauseInStorm(ctx, calm); err != nil || length == 0 {
			return err
		}
		faults := []func(context.Context, time.Duration) error{r.outage, r.outage, r.restart, r.restart, r.restartInOutage}
		if err := faults[r.random.IntN(len(faults))](ctx, length); err != nil {
			return err
		}
	}
	return nil
}

func (r *stormReplica) outage(ctx context.Context, length time.Duration) error {
	return r.whileCutOff(func() error { return pauseInStorm(ctx, length) })
}

func (r *stormReplica) restart(ctx context.Context, downtime time.Duration) error {
	signals := []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM}
	if err := r.stop(ctx, signals[r.random.IntN(len(signals))]); err != nil {
		return err
	}
	if err := pauseInStorm(ctx, downtime); err != nil {
		return err
	}
	return r.start()
}

// restartInOutage has one process end without its server, and the next begin without it.
func (r *stormReplica) restartInOutage(ctx context.Context, length time.Duration) error {
	return r.whileCutOff(func() error {
		return errors.Join(pauseInStorm(ctx, length/2), r.restart(ctx, 0), pauseInStorm(ctx, length/2))
	})
}

func (r *stormReplica) whileCutOff(during func() error) error {
	outages := []struct {
		name string
		mode testcluster.Mode
	}{
		{"refuse", testcluster.Refuse},
		{"cut", testcluster.Cut},
		{"stall", testcluster.Stall},
		{"expire watches", testcluster.Gone},
		{"throttle", testcluster.Throttle},
		{"throttle with Retry-After", testcluster.ThrottleRetryAfter},
	}
	outage := outages[r.random.IntN(len(outages))]
	r.storm.note(r.name, "outage: "+outage.name)
	defer r.storm.note(r.name, "outage is over")
	return errors.Join(r.setProxy(outage.mode), during(), r.setProxy(testcluster.Pass))
}

// departures counts the calls of Departed for a namespace by reason, in all processes so far.
func (r *stormReplica) departures(namespace string, byReason map[string]int) {
	r.mu.Lock()
	processes := slices.Clone(r.processes)
	r.mu.Unlock()
	for _, p := range processes {
		for _, match := range departedLine.FindAllStringSubmatch(p.Output(), -1) {
			if match[1] == namespace {
				byReason[match[2]]++
			}
		}
	}
}

func (r *stormReplica) checkProcesses() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.processes {
		err = errors.Join(err, about(p.name, p.checkExit()), about(p.name, p.checkOutput(r.storm.elects)))
	}
	return err
}

func (p *stormProcess) checkExit() error {
	if !p.HasExited() || p.signal == syscall.SIGKILL {
		return nil
	}
	err, output := p.Wait(), p.Output()
	wasAskedToExit := err == nil && p.signal == syscall.SIGTERM
	// A busy machine can cost a process its Lease without an outage.
	hasLostLease := lostLeaseLine.MatchString(output)
	// No manager can be made without discovery.
	couldNotBoot := p.wasCutOff && failedBootLine.MatchString(output)
	if wasAskedToExit || hasLostLease || couldNotBoot {
		return nil
	}
	return fmt.Errorf("it exited with %v, and its output ends:\n%s", fmt.Sprint(err), tail(output, 2<<10))
}

func (p *stormProcess) checkOutput(elects bool) error {
	output := p.Output()
	if at := crashLine.FindStringIndex(output); at != nil {
		return fmt.Errorf("a race or a panic:\n%s", output[at[0]:min(len(output), at[0]+8<<10)])
	}
	// A process leads at most once, because it exits when it loses its Lease.
	asStandby := electedLine.Split(output, 2)[0]
	if line := departedLine.FindString(asStandby); elects && line != "" {
		return fmt.Errorf("as a standby it logged %q", strings.TrimSpace(line))
	}
	return nil
}

// dumpState is called after a failure. It ends the process, which then prints its goroutines.
func (r *stormReplica) dumpState() {
	r.mu.Lock()
	defer r.mu.Unlock()
	t, p := r.storm.t, r.last()
	for _, request := range r.proxy.Requests() {
		if request.Open && !request.Watch {
			t.Logf("%s awaits the answer to %s %s", p.name, request.Method, request.Path)
		}
	}
	output := p.Output()
	t.Logf("the end of the output of %s (-artifacts keeps all, and its goroutines):\n%s", p.name, tail(output, 8<<10))
	r.isStopped = true
	// The exit status says only that the process got this signal.
	_ = p.Stop(syscall.SIGQUIT)
}

// saveOutput waits for the processes, which the end of the test's context has killed.
func (r *stormReplica) saveOutput(dir string) {
	t := r.storm.t
	for _, p := range r.processes {
		// checkProcesses has judged the exits that matter.
		_ = p.Wait()
		if err := os.WriteFile(filepath.Join(dir, p.name+".log"), []byte(p.Output()), 0o600); err != nil {
			t.Error(err)
		}
	}
}
