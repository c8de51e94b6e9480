package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"time"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/internal/backoff"
)

// rest lets the server close one contender's watches before the next begins.
const rest = 2 * time.Second

func referee(ctx context.Context, s settings) error {
	chosen, err := choose(s)
	if err != nil {
		return err
	}
	for _, w := range chosen {
		if err := runWorkload(ctx, w, s.rounds); err != nil {
			return fmt.Errorf("the %s workload: %w", w.name, err)
		}
	}
	return nil
}

// choose returns the workloads that the flags ask for, with only the contenders
// that they ask for. It leaves out a workload that has none, to save its server.
func choose(s settings) ([]workload, error) {
	if min(s.rounds, s.namespaces, s.newcomers, s.realNamespaces, s.pods) < 1 {
		return nil, errors.New("-rounds, -namespaces, -newcomers, -real-namespaces and -real-pods must be above zero")
	}
	only, err := regexp.Compile(s.only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	all, err := workloads(s)
	if err != nil {
		return nil, err
	}
	var chosen []workload
	for _, w := range all {
		w.contenders = slices.DeleteFunc(w.contenders, func(c contender) bool { return !only.MatchString(c.name) })
		if len(w.contenders) > 0 {
			chosen = append(chosen, w)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("-only: %q matches no contender", s.only)
	}
	return chosen, nil
}

func runWorkload(ctx context.Context, w workload, rounds int) (err error) {
	cluster, err := testcluster.Start()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	fmt.Fprintf(os.Stderr, "creating the %s workload\n", w.name)
	description, err := w.create(ctx, cluster)
	if err != nil {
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
			for _, c := range w.contenders {
				if (c.disturbance == restart) != restarts {
					continue
				}
				backoff.Sleep(ctx, rest)
				r, err := runContender(ctx, cluster, w, c, kubeconfig)
				if err != nil {
					return fmt.Errorf("%s: %w", c.name, err)
				}
				fmt.Fprintf(os.Stderr, "round %d: %s %v\n", round+1, c.name, r)
				results[c.name] = append(results[c.name], r)
			}
		}
	}
	return report(os.Stdout, w, description, results)
}

func runContender(ctx context.Context, cluster *testcluster.Cluster, w workload, c contender, kubeconfig string) (r result, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	args := slices.Concat(os.Args[1:], []string{"-workload", w.name, "-contender", c.name, "-kubeconfig", kubeconfig})
	cmd := exec.CommandContext(ctx, self, args...) //nolint:gosec // this program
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
