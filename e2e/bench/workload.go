package main

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

// Every contender watches ConfigMaps, Secrets and Pods for three consumers.
const (
	consumers      = 3
	configMapsEach = 3
)

// A workload is what a server holds, who competes on it, and what is measured.
type workload struct {
	name       string
	namespaces int    // how many may be tenants at the start
	each       counts // what each of them holds
	// create fills the server, and describes what it made for the report.
	create     func(context.Context, *testcluster.Cluster) (description string, err error)
	contenders []contender
	// measure adds the workload's own figures to r, once an undisturbed contender has settled.
	measure func(ctx context.Context, a *arena, run running, grown footprint, r result) error
	columns []string
	targets []target
}

// workloads returns the one that -workload names, or else all of them.
func workloads(s settings) ([]workload, error) {
	all := []workload{realWorkload(s), emptyWorkload(s)}
	if s.workload == "" {
		return all, nil
	}
	for _, w := range all {
		if w.name == s.workload {
			return []workload{w}, nil
		}
	}
	return nil, fmt.Errorf("-workload: %q is neither real nor empty", s.workload)
}

// counts are numbers of objects, by kind.
type counts struct{ pods, configMaps, secrets int }

func (c counts) total() int { return c.pods + c.configMaps + c.secrets }

func (c counts) times(n int) counts {
	return counts{pods: c.pods * n, configMaps: c.configMaps * n, secrets: c.secrets * n}
}

func names(prefix string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	return all
}

// inParallel calls create for many namespaces at once, and stops at the first error.
func inParallel(ctx context.Context, namespaces []string, create func(ctx context.Context, i int, namespace string) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for i, namespace := range namespaces {
		group.Go(func() error { return create(ctx, i, namespace) })
	}
	return group.Wait()
}
