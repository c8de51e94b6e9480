// Bench measures tenure beside what its users would pick instead, on a real API
// server. Each contender runs in a process of its own, in turns.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/internal/backoff"
)

// rest lets the server close one contender's watches before the next begins.
const rest = 2 * time.Second

func main() {
	var w workload
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.IntVar(&w.namespaces, "namespaces", 1000, "how many namespaces are wanted at the start")
	flags.IntVar(&w.newcomers, "newcomers", 100, "how many more are added, one at a time")
	flags.Float64Var(&w.qps, "qps", -1, "the client's rate limit, with twice that as its burst; negative for none")
	flags.StringVar(&w.heapProfile, "heapprofile", "", "write each contender's heap profile to this `prefix` plus its name")
	rounds := flags.Int("rounds", 3, "how often each contender runs")
	only := flags.String("only", "", "run the contenders that match this `regexp`")
	child := flags.String("contender", "", "internal: be this contender")
	kubeconfig := flags.String("kubeconfig", "", "internal: the contender's cluster")
	_ = flags.Parse(os.Args[1:]) // exits on an error

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *child != "" {
		err = compete(ctx, w, *child, *kubeconfig)
	} else {
		err = referee(ctx, w, *rounds, *only)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func referee(ctx context.Context, w workload, rounds int, only string) (err error) {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	field := slices.DeleteFunc(contenders(), func(c contender) bool { return !wanted.MatchString(c.name) })
	if len(field) == 0 || rounds < 1 || w.namespaces < 1 || w.newcomers < 1 {
		return errors.New("-only must match a contender, and -rounds, -namespaces and -newcomers must be above zero")
	}
	cluster, err := testcluster.Start()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	fmt.Fprintf(os.Stderr, "creating %d namespaces\n", w.namespaces+w.newcomers)
	if err := errors.Join(w.create(ctx, cluster), createLeases(ctx, cluster)); err != nil {
		return err
	}
	kubeconfig, err := cluster.Kubeconfig(cluster.Admin)
	if err != nil {
		return err
	}
	results := map[string][]result{}
	// Restarts come last, so that all other rows are measured on the same, warm server.
	for _, restarts := range []bool{false, true} {
		for round := range rounds {
			for _, c := range field {
				if (c.disturbance == restart) != restarts {
					continue
				}
				backoff.Sleep(ctx, rest)
				r, err := runContender(ctx, cluster, c, kubeconfig)
				if err != nil {
					return fmt.Errorf("%s: %w", c.name, err)
				}
				fmt.Fprintf(os.Stderr, "round %d: %s %v\n", round+1, c.name, r)
				results[c.name] = append(results[c.name], r)
			}
		}
	}
	return report(os.Stdout, w, field, results)
}

func runContender(ctx context.Context, cluster *testcluster.Cluster, c contender, kubeconfig string) (r result, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, slices.Concat(os.Args[1:], []string{"-contender", c.name, "-kubeconfig", kubeconfig})...) //nolint:gosec // this program
	cmd.Stderr = os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	r = result{}
	if c.disturbance == writer {
		stop := startWriter(ctx, cluster)
		defer func() {
			perSecond, writeErr := stop()
			r[writeRate], err = perSecond, errors.Join(err, writeErr)
		}()
	}
	if err := cmd.Start(); err != nil {
		return r, err
	}
	printed := json.NewDecoder(stdout)
	err = printed.Decode(&r)
	if err == nil && c.disturbance == restart {
		err = errors.Join(cluster.StopAPIServer(), cluster.StartAPIServer(), stdin.Close())
		if err == nil {
			err = printed.Decode(&r)
		} else {
			err = errors.Join(err, cmd.Process.Kill())
		}
	}
	return r, errors.Join(err, cmd.Wait())
}
