package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

var (
	stormSeed   = flag.Uint64("storm.seed", 1, "the seed of the operator's storm")
	stormRounds = flag.Int("storm.rounds", 1, "how often the operator's storm rises and is healed")
	// The default is about twice the sum of a Lease's expiry, the minute that a replica gives its
	// source to catch up with another's record, a grace period and the longest backoff.
	stormPatience = flag.Duration("storm.patience", 4*time.Minute, "how long the storm waits for the operator")
)

// stormRoundLength leaves time for several grace periods, and for Leases to expire.
const stormRoundLength = time.Minute

// A stormSetup is one way to deploy the example.
type stormSetup struct {
	name                        string
	elects, shards, clusterWide bool
}

// The storm changes the operator's tenants at random while its replicas are killed and cut off. The cluster
// must then agree with a model.
//
// The seed fixes the steps of each tenant and the faults of each replica, but not how they
// interleave, so a failure may take several tries to repeat. This is the long form, which also
// keeps the output of every process:
//
//	go test -race -timeout 30m ./e2e -run Storm -artifacts -outputdir /tmp -storm.rounds 5 -storm.seed 2
//
// The test is not parallel, because its ten processes would starve the other tests.
func TestOperatorComesThroughAStorm(t *testing.T) {
	t.Logf("-storm.seed=%d -storm.rounds=%d", *stormSeed, *stormRounds)
	cluster := startCluster(t)
	// The stand-in does not report what is left in a namespace. Without that report a standby releases
	// the rights after 30 seconds, so a seed that leaves nobody leading for as long can fail.
	startNamespaceController(t, cluster)

	var subtests sync.WaitGroup
	defer subtests.Wait()
	for _, setup := range []stormSetup{
		{name: "single-roles"},
		{name: "single-clusterwide", clusterWide: true},
		{name: "elected-roles", elects: true},
		{name: "elected-clusterwide", elects: true, clusterWide: true},
		{name: "sharded-roles", shards: true},
		{name: "sharded-clusterwide", shards: true, clusterWide: true},
	} {
		concurrently(t, &subtests, setup.name, func(t *testing.T) { newStorm(t, cluster, setup).run() })
	}
}

// A storm is one deployment of the example, with its tenants. The setup's name is also the id
// of its installation.
type storm struct {
	stormSetup
	t        *testing.T
	cluster  *testcluster.Cluster
	in       *installation
	records  *stormRecords
	tenants  []*stormTenant
	replicas []*stormReplica
}

func newStorm(t *testing.T, cluster *testcluster.Cluster, setup stormSetup) *storm {
	s := &storm{stormSetup: setup, t: t, cluster: cluster}
	ctx := t.Context()
	s.in = install(t, cluster, s.name, s.components()...)
	s.records = watchStormRecords(s)

	// Only four tenants ever lose their label. If five had at a boot, the operator could take that
	// for a mistake in its selector, and hold their departures for an administrator to confirm.
	for i, leaving := range []stormLeaving{
		neverLeaves, neverLeaves,
		mayBeDeleted, mayBeDeleted,
		mayBeUnlabelled, mayBeUnlabelled, mayBeUnlabelled, mayBeUnlabelled,
	} {
		tenant := newStormTenant(s, fmt.Sprintf("%s-%d", s.name, i), leaving)
		must(t, tenant.create(ctx))
		s.tenants = append(s.tenants, tenant)
	}
	s.replicas = []*stormReplica{startStormReplica(s, "a")}
	if s.elects || s.shards {
		s.replicas = append(s.replicas, startStormReplica(s, "b"))
	}
	return s
}

func (s stormSetup) components() []string {
	components := []string{"records"}
	if s.clusterWide {
		components = append(components, "cluster-wide", "finalizers")
	} else {
		components = append(components, "holder")
	}
	if s.elects {
		components = append(components, "leader-election")
	}
	if s.shards {
		components = append(components, "shards")
	}
	return components
}

func (s *storm) run() {
	defer func() {
		if s.t.Failed() {
			for _, replica := range s.replicas {
				replica.dumpState()
			}
		}
	}()
	s.settle("the start")
	for round := range *stormRounds {
		s.runRound()
		s.settle(fmt.Sprint("round ", round+1))
	}

	// Whatever the seed, some tenants have been drained after this.
	for _, tenant := range s.tenants {
		if tenant.mayLoseLabel() {
			s.note(tenant.name, "unlabel")
			must(s.t, tenant.unlabel(s.t.Context()))
		}
	}
	s.settle("the last departures")

	for _, replica := range s.replicas {
		must(s.t, replica.stop(s.t.Context(), syscall.SIGTERM))
	}
	// The shutdown must have released nothing.
	s.settle("the shutdown")
	s.t.Log(s.summary())
}

// runRound returns with all rights granted, and all replicas running and connected. Each tenant
// and each replica has a goroutine, so that a step which needs the operator delays no repair.
func (s *storm) runRound() {
	group, ctx := errgroup.WithContext(s.t.Context())
	for _, tenant := range s.tenants {
		group.Go(func() error { return about(tenant.name, tenant.runRound(ctx)) })
	}
	for _, replica := range s.replicas {
		group.Go(func() error { return about(replica.name, replica.runRound(ctx)) })
	}
	must(s.t, group.Wait())
}

// settle waits until the cluster agrees with the model, and then checks what must hold at all times.
func (s *storm) settle(after string) {
	s.t.Helper()
	ctx := s.t.Context()
	err := awaitInStorm(ctx, func() error { return s.checkSettled(ctx) })
	must(s.t, about("after "+after, errors.Join(err, s.checkHistory())))
	s.note(s.name, "settled after "+after)
}

// note logs a step with the time, by which to find it in the operator's output.
func (s *storm) note(who, step string) {
	s.t.Helper()
	s.t.Logf("%s %s: %s", time.Now().Format("15:04:05.000"), who, step)
}

// A stormRandom gives the random numbers of one tenant or replica, which depend on no other's.
type stormRandom struct{ *rand.Rand }

func newStormRandom(name string) stormRandom {
	hash := fnv.New64a()
	// A write to a hash never fails.
	_, _ = hash.Write([]byte(name))
	return stormRandom{rand.New(rand.NewPCG(*stormSeed, hash.Sum64()))} //nolint:gosec // not a secret
}

func (d stormRandom) between(least, most time.Duration) time.Duration {
	return (least + time.Duration(d.Int64N(int64(most-least)))).Round(time.Millisecond)
}

// awaitInStorm is testcluster.Eventually with more patience and fewer requests.
func awaitInStorm(ctx context.Context, check func() error) error {
	deadline := time.Now().Add(*stormPatience)
	for {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) || ctx.Err() != nil {
			return fmt.Errorf("gave up waiting: %w", err)
		}
		time.Sleep(500 * time.Millisecond)
	}
}

func pauseInStorm(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
