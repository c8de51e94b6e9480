package e2e

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

const (
	fleetTenants     = 200
	fleetShards      = 12 // two replicas and three get equal shares
	fleetLeases      = "leases"
	fleetShardLeases = "tenure.github.io/tenure-role=shard"
	functionManifest = `
apiVersion: fission.io/v1
kind: Function
metadata: {name: hello}
spec: {environment: {name: go, namespace: ""}, package: {}, InvokeStrategy: {ExecutionStrategy: {ExecutorType: poolmgr}}}`
)

// It is not parallel, and has its own server, so that other tests cannot starve
// the renewals.
func TestReplicasNeverRunAKeyTwiceAndTakeOverEveryKey(t *testing.T) {
	f := newFleet(t)
	// Only c has a proxy: under the race detector, one costs more than the server does.
	direct, proxy := f.account.Config, newProxy(t, f.cluster)
	began := time.Now()
	a := f.start("a", fleetShards, direct)
	b := f.start("b", fleetShards, direct)
	c := f.start("c", fleetShards, proxy.Config(direct))
	f.settle("start", began, a, b, c)

	odd := f.start("odd", fleetShards+1, direct)
	why := fmt.Sprintf("has %d shards, and this one %d", fleetShards, fleetShards+1)
	expectFailure(t, odd.Process, why)
	must(t, differ("runs of a replica with another -shards", 0, len(odd.runs())))

	// Silence is the hardest outage: no error tells the replica of it.
	began = time.Now()
	must(t, proxy.Set(testcluster.Stall))
	f.settle("cut off", began, a, b)
	must(t, c.holds(nil, f.tenants))
	began = time.Now()
	must(t, proxy.Set(testcluster.Pass))
	f.settle("back", began, a, b, c)

	before := f.leases()
	began = time.Now()
	must(t, a.Stop(syscall.SIGTERM))
	f.settle("SIGTERM", began, b, c)
	f.checkReleased(a, before)

	began = time.Now()
	d := f.start("d", fleetShards, direct)
	f.settle("join", began, b, c, d)

	began = time.Now()
	if err := b.Stop(syscall.SIGKILL); err == nil {
		t.Fatal("the killed replica exited cleanly")
	}
	b.killed = time.Now()
	if took := f.settle("SIGKILL", began, c, d); took > 30*time.Second {
		t.Errorf("the killed replica's keys were Active after %v, want 30s at most", took)
	}

	must(t, errors.Join(c.Stop(syscall.SIGTERM), d.Stop(syscall.SIGTERM)))
	f.checkHistory()
}

// A fleet is the example's replicas, on a server of their own.
type fleet struct {
	*testing.T
	cluster  *testcluster.Cluster
	account  *testcluster.Account
	tenants  []string // sorted
	replicas []*replica
}

// A replica is one process of a fleet.
type replica struct {
	*fissionRun
	name, identity string
	killed         time.Time // zero unless it got SIGKILL
}

func newFleet(t *testing.T) *fleet {
	t.Helper()
	ctx := t.Context()
	cluster, err := testcluster.Start()
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Stop()) })
	f := &fleet{T: t, cluster: cluster}
	_, err = cluster.CreateNamespace(ctx, fleetLeases, nil)
	must(t, err)
	f.account = installFission(t, cluster)
	must(t, cluster.ApplyFile(ctx, fleetLeases, fissionDeploy+"shards.yaml"))

	var group errgroup.Group
	group.SetLimit(8)
	for i := range fleetTenants {
		ns := fmt.Sprintf("tenant-%03d", i)
		f.tenants = append(f.tenants, ns)
		group.Go(func() error {
			_, err := cluster.CreateNamespace(ctx, ns, map[string]string{tenantLabel: "fleet"})
			return errors.Join(err, cluster.ApplyFile(ctx, ns, fissionDeploy+"tenant.yaml"),
				cluster.Apply(ctx, ns, functionManifest), cluster.Apply(ctx, ns, fmt.Sprintf(triggerManifest, ns, "own")))
		})
	}
	must(t, group.Wait())
	return f
}

func (f *fleet) start(name string, shards int, config *rest.Config) *replica {
	f.Helper()
	run := runFission(f.T, config,
		"-selector", tenantLabel+"=fleet", "-shards", strconv.Itoa(shards), "-lease-namespace", fleetLeases)
	r := &replica{fissionRun: run, name: name}
	f.replicas = append(f.replicas, r)
	// A replica with another number of shards may have exited by now.
	if shards == fleetShards {
		r.identity = r.status("").Details.Replica
	}
	return r
}

func (f *fleet) leases() *coordinationv1.LeaseList {
	f.Helper()
	list, err := f.cluster.Client.CoordinationV1().Leases(fleetLeases).
		List(f.Context(), metav1.ListOptions{LabelSelector: fleetShardLeases})
	must(f.T, err)
	return list
}

func leaseHolder(lease *coordinationv1.Lease) string {
	return *cmp.Or(lease.Spec.HolderIdentity, new(string))
}

// settle waits until the live replicas hold equal shares and run every key. It
// returns how long after began the last key turned Active.
func (f *fleet) settle(event string, began time.Time, live ...*replica) (took time.Duration) {
	f.Helper()
	eventually(f.T, func() error {
		held := map[string][]int{}
		for _, lease := range f.leases().Items {
			shard, err := strconv.Atoi(strings.TrimPrefix(lease.Name, "tenure-fission-shard-"))
			must(f.T, err)
			held[leaseHolder(&lease)] = append(held[leaseHolder(&lease)], shard)
		}
		if slices.ContainsFunc(live, func(r *replica) bool { return len(held[r.identity]) != fleetShards/len(live) }) {
			return fmt.Errorf("%s: the Leases are not shared equally by %d replicas: %v", event, len(live), held)
		}
		for _, r := range live {
			if err := r.holds(slices.Sorted(slices.Values(held[r.identity])), f.tenants); err != nil {
				return fmt.Errorf("%s: replica %s: %w", event, r.name, err)
			}
		}
		return nil
	})
	runBegan := regexp.MustCompile(`msg="run began" namespace=\S+ at=(\S+)\n`)
	var starts []time.Duration
	for _, r := range live {
		for _, key := range r.status("").Keys {
			took = max(took, key.Since.Sub(began))
		}
		for _, line := range runBegan.FindAllStringSubmatch(r.Output(), -1) {
			at, err := time.Parse(time.RFC3339Nano, line[1])
			must(f.T, err)
			if at.After(began) {
				starts = append(starts, at.Sub(began))
			}
		}
	}
	if len(starts) == 0 {
		f.Fatalf("%s: no key moved", event)
	}
	f.Logf("%s: %d runs began after %.1f to %.1f s, and all were Active after %.1f s",
		event, len(starts), slices.Min(starts).Seconds(), slices.Max(starts).Seconds(), took.Seconds())
	return took
}

type replicaStatus struct {
	Details struct{ Replica, Shards string }
	Phases  map[string]int
	Total   int
	Keys    []struct {
		Key   string
		Since time.Time
	}
}

func (r *replica) status(query string) (status replicaStatus) {
	r.Helper()
	_, body := r.request(http.MethodGet, r.admin+"/status"+query)
	must(r.T, json.Unmarshal([]byte(body), &status))
	return status
}

// holds returns an error unless the replica shows these shards, and serves the
// tenants in them and no others.
func (r *replica) holds(shards []int, tenants []string) error {
	own := slices.DeleteFunc(slices.Clone(tenants), func(ns string) bool {
		// This is the hash that docs/scaling.md promises.
		sum := sha256.Sum256([]byte(ns))
		return !slices.Contains(shards, int(binary.BigEndian.Uint64(sum[:])%fleetShards))
	})
	// The cheap question goes first, so that polling does not slow the starts.
	s := r.status("?limit=1")
	if s.Details.Shards != fmt.Sprint(shards) || s.Total != len(own) || s.Phases["Active"] != len(own) {
		return fmt.Errorf("/status has shards %s and keys %v, want %v and %d Active", s.Details.Shards, s.Phases,
			shards, len(own))
	}
	var gauges []int
	_, metrics := r.request(http.MethodGet, r.admin+"/metrics")
	shardHeld := regexp.MustCompile(`(?m)^tenure_shard_held\{shard="(\d+)"\} 1$`)
	for _, match := range shardHeld.FindAllStringSubmatch(metrics, -1) {
		shard, err := strconv.Atoi(match[1])
		must(r.T, err)
		gauges = append(gauges, shard)
	}
	slices.Sort(gauges)
	errs := []error{differ("shards in /metrics", shards, gauges)}
	for _, ns := range tenants {
		if slices.Contains(own, ns) {
			errs = append(errs, r.serves(ns, "/"+ns+"/own"))
		} else {
			errs = append(errs, r.answers(http.MethodGet, "/"+ns+"/own/world", http.StatusNotFound))
		}
	}
	return errors.Join(errs...)
}

// checkReleased replays the Leases' changes since before. The replica must have
// cleared each of its own, and another must have taken it before it could expire.
func (f *fleet) checkReleased(r *replica, before *coordinationv1.LeaseList) {
	f.Helper()
	awaited := map[string]*coordinationv1.Lease{}
	for _, lease := range before.Items {
		if leaseHolder(&lease) == r.identity {
			awaited[lease.Name] = &lease
		}
	}
	must(f.T, differ("Leases held before SIGTERM", fleetShards/3, len(awaited)))
	changes, err := f.cluster.Client.CoordinationV1().Leases(fleetLeases).Watch(f.Context(),
		metav1.ListOptions{
			LabelSelector:   fleetShardLeases,
			ResourceVersion: before.ResourceVersion,
			TimeoutSeconds:  new(int64(60)),
		})
	must(f.T, err)
	defer changes.Stop()
	for len(awaited) > 0 {
		change := <-changes.ResultChan()
		lease, ok := change.Object.(*coordinationv1.Lease)
		if !ok {
			f.Fatalf("the watch ended with %v before %v changed hands", change, slices.Sorted(maps.Keys(awaited)))
		}
		last, holder := awaited[lease.Name], leaseHolder(lease)
		if last == nil {
			continue
		}
		switch holder {
		case r.identity, "":
			awaited[lease.Name] = lease
		default:
			expiry := last.Spec.RenewTime.Add(time.Duration(*last.Spec.LeaseDurationSeconds) * time.Second)
			if leaseHolder(last) != "" || !lease.Spec.AcquireTime.Time.Before(expiry) {
				f.Errorf("%s was taken from %q at %v, want from nobody and before %v", lease.Name, leaseHolder(last),
					lease.Spec.AcquireTime, expiry)
			}
			delete(awaited, lease.Name)
		}
	}
}

// A keyRun is one run of a key on a replica. All replicas read this machine's clock.
type keyRun struct {
	key, replica, cause string
	began, ended        time.Time
}

// runs reads the log of a replica that has exited.
func (r *replica) runs() (runs []keyRun) {
	r.Helper()
	open := map[string]time.Time{}
	lines := regexp.MustCompile(`msg="run (began|ended)" namespace=(\S+) at=(\S+)(?: cause=(.*))?\n`)
	for _, line := range lines.FindAllStringSubmatch(r.Output(), -1) {
		at, err := time.Parse(time.RFC3339Nano, line[3])
		must(r.T, err)
		key := line[2]
		began, running := open[key]
		switch {
		case running == (line[1] == "began"):
			r.Errorf("replica %s logged out of turn: %s", r.name, line[0])
		case running:
			runs = append(runs, keyRun{
				key:     key,
				replica: r.name,
				cause:   strings.Trim(line[4], `"`),
				began:   began,
				ended:   at,
			})
			delete(open, key)
		default:
			open[key] = at
		}
	}
	for key, began := range open {
		if r.killed.IsZero() {
			r.Errorf("replica %s never ended its run of %s", r.name, key)
		}
		runs = append(runs, keyRun{key: key, replica: r.name, cause: "killed", began: began, ended: r.killed})
	}
	return runs
}

// checkHistory reads the logs of all replicas. Every key must have run, and never on two at once.
func (f *fleet) checkHistory() {
	f.Helper()
	byKey, causes := map[string][]keyRun{}, map[string]int{}
	for _, r := range f.replicas {
		for _, run := range r.runs() {
			byKey[run.key] = append(byKey[run.key], run)
			causes[run.cause]++
		}
		// A host must never take a handover for a removal. A race is looked for in the log, because a
		// killed process has no exit code to show it.
		for _, text := range []string{"cause=removed", "DATA RACE", "is forbidden"} {
			if _, after, found := strings.Cut(r.Output(), text); found {
				f.Errorf("replica %s logged %s%s", r.name, text, after[:min(len(after), 2<<10)])
			}
		}
	}
	must(f.T, differ("keys that ran", f.tenants, slices.Sorted(maps.Keys(byKey))))
	var gaps []time.Duration
	for key, runs := range byKey {
		slices.SortFunc(runs, func(a, b keyRun) int { return a.began.Compare(b.began) })
		for i, next := range runs[1:] {
			last := runs[i]
			gaps = append(gaps, next.began.Sub(last.ended))
			if next.began.Before(last.ended) {
				f.Errorf("%s began on %s at %v, and ran on %s until %v", key, next.replica, next.began,
					last.replica, last.ended)
			}
		}
	}
	must(f.T, differ("causes of stops", []string{"handed over", "killed", "shutdown"}, slices.Sorted(maps.Keys(causes))))
	f.Logf("stops: %v; the shortest pause between two runs of a key: %v", causes, slices.Min(gaps))
}
