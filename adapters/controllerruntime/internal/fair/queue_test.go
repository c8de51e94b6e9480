package fair

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	runtimemetrics "runtime/metrics"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	registry "sigs.k8s.io/controller-runtime/pkg/metrics"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var queues atomic.Int64 // for names, as metrics outlive a test

type queue = priorityqueue.PriorityQueue[string]

func tenantOf(key string) string {
	tenant, _, _ := strings.Cut(key, "/")
	return tenant
}

func newQueue(tb testing.TB, perTenant int) *Queue[string] {
	q := New(fmt.Sprint("fair", queues.Add(1)), nil, tenantOf, perTenant)
	tb.Cleanup(q.ShutDown)
	return q
}

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func takeAll(q queue) (keys []string) {
	for q.Len() > 0 {
		key, _ := q.Get()
		keys = append(keys, key)
		q.Done(key)
	}
	return keys
}

// series returns the value of each metric of the queue with that name.
func series(t *testing.T, name string) map[string]float64 {
	families, err := registry.Registry.Gather()
	equal(t, nil, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if labels := m.GetLabel(); len(labels) > 1 && labels[1].GetValue() == name {
				id := family.GetName()
				if len(labels) > 2 {
					id += labels[2].GetValue()
				}
				// A metric has only one of these, and the others are zero.
				values[id] = m.GetCounter().GetValue() + m.GetGauge().GetValue() +
					float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return values
}

func TestWithOneTenantItAgreesWithTheStockQueue(t *testing.T) {
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			name := fmt.Sprint("queue", queues.Add(1))
			stock := priorityqueue.New[string]("stock" + name)
			fair := New("fair"+name, nil, func(string) string { return "" }, 0)
			defer stock.ShutDown()
			defer fair.ShutDown()
			random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // repeatable
			for range 300 {
				key := fmt.Sprint(random.IntN(12))
				opts := priorityqueue.AddOpts{Priority: new(random.IntN(3) - 1), RateLimited: random.IntN(5) == 0}
				if random.IntN(3) == 0 {
					opts.After = time.Duration(random.IntN(1e8))
				}
				action := random.IntN(10)
				pause := time.Duration(random.IntN(1e7))
				var got [2]string
				for i, q := range []queue{stock, fair} {
					switch action {
					case 0:
						q.Forget(key)
					case 1:
						// The order within a priority is not compared, because the stock queue keeps
						// the place of a key whose delay is cut short.
						taken := map[string]int{}
						for q.Len() > 0 {
							key, priority, _ := q.GetWithPriority()
							taken[key] = priority
							got[i] = fmt.Sprint(got[i], priority, " ")
							q.Done(key)
						}
						got[i] += fmt.Sprint(taken)
					default:
						q.AddWithOpts(opts, key)
					}
					synctest.Wait()
					got[i] += fmt.Sprint(", ready: ", q.Len(), ", requeues: ", q.NumRequeues(key))
				}
				equal(t, got[0], got[1])
				time.Sleep(pause)
				synctest.Wait()
			}
			want := series(t, "stock"+name)
			if want["workqueue_adds_total"] == 0 {
				t.Fatalf("the stock queue's series are %v", want)
			}
			equal(t, want, series(t, "fair"+name))
		})
	}
}

func TestTenantsTakeTurnsWithinAPriority(t *testing.T) {
	q := newQueue(t, 0)
	q.AddWithOpts(priorityqueue.AddOpts{Priority: new(-1)}, "c/low")
	q.AddWithOpts(priorityqueue.AddOpts{}, "a/1", "a/2", "a/3", "b/1", "b/2", "c/1")
	q.AddWithOpts(priorityqueue.AddOpts{Priority: new(1)}, "a/high")
	equal(t, []string{"a/high", "a/1", "b/1", "c/1", "a/2", "b/2", "a/3", "c/low"}, takeAll(q))
	equal(t, 0, len(q.tenants)+len(q.rounds.levels))
}

func TestANewcomerIsNextButCannotStarveTheOthers(t *testing.T) {
	q := newQueue(t, 0)
	for i := range 10_000 {
		q.Add(fmt.Sprint("big/", i))
	}
	var served []string
	for range 5 {
		key, _ := q.Get()
		q.Add("small/x")
		q.Done(key)
		served = append(served, key)
	}
	equal(t, []string{"big/0", "small/x", "big/1", "small/x", "big/2"}, served)
}

func TestHungReconcilesLeaveWorkersForOthers(t *testing.T) {
	for perTenant, wantHung := range map[int]int32{0: 3, 1: 1} {
		synctest.Test(t, func(t *testing.T) {
			q := newQueue(t, perTenant)
			var hung, served atomic.Int32
			release := make(chan struct{})
			q.AddWithOpts(priorityqueue.AddOpts{Priority: new(1)}, "hung/1", "hung/2", "hung/3", "hung/4", "hung/5")
			for range 4 {
				go func() {
					for {
						key, isShutDown := q.Get()
						if isShutDown {
							return
						}
						if tenantOf(key) == "hung" {
							hung.Add(1)
							<-release
						}
						served.Add(1)
						q.Done(key)
					}
				}()
			}
			synctest.Wait()
			q.AddWithOpts(priorityqueue.AddOpts{}, "a/1", "b/1")
			synctest.Wait()
			equal(t, []int32{wantHung, 2}, []int32{hung.Load(), served.Load()})
			close(release)
			synctest.Wait()
			equal(t, 7, served.Load())
		})
	}
}

func TestAKeyInFlightWaitsForItsDone(t *testing.T) {
	q := newQueue(t, 5)
	q.Add("a/1")
	key, _ := q.Get()
	q.AddWithOpts(priorityqueue.AddOpts{Priority: new(1)}, key)
	q.Add("a/2")
	other, _ := q.Get()
	q.Done(key)
	equal(t, []string{"a/2", "a/1"}, append([]string{other}, takeAll(q)...))
}

func TestDropForgetsItemsAndBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, 0)
		q.Add("gone/ready")
		q.AddRateLimited("gone/failed")
		q.AddAfter("gone/later", time.Minute)
		q.AddRateLimited("stays/failed")
		q.Drop("gone")
		time.Sleep(time.Hour)
		equal(t, []int{0, 1, 1}, []int{q.NumRequeues("gone/failed"), q.NumRequeues("stays/failed"), len(q.tenants)})
		equal(t, []string{"stays/failed"}, takeAll(q))
	})
}

func goroutinesCreated() uint64 {
	sample := []runtimemetrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
	runtimemetrics.Read(sample)
	return sample[0].Value.Uint64()
}

func TestDelayedKeysThatFallDueTogetherCostFewGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, 0)
		keys := make([]string, 50_000)
		for i := range keys {
			keys[i] = fmt.Sprint("a/", i)
		}
		before := goroutinesCreated()
		q.AddWithOpts(priorityqueue.AddOpts{After: time.Minute}, keys...)
		time.Sleep(time.Minute)
		synctest.Wait()
		// The garbage collector may start a worker for each processor meanwhile.
		if created := int(goroutinesCreated() - before); created > 5+runtime.GOMAXPROCS(0) { //nolint:gosec // it fits
			t.Fatalf("%d goroutines were created", created)
		}
		equal(t, keys, takeAll(q))
	})
}

func TestEachDelayedKeyIsReadyAtItsOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, 0)
		began := time.Now()
		q.AddAfter("a/last", time.Hour)
		q.AddAfter("a/hurried", 2*time.Hour)
		q.AddAfter("gone/first", time.Second)
		q.AddAfter("b/next", time.Minute)
		q.AddAfter("a/hurried", 2*time.Minute)
		q.AddAfter("b/next", 3*time.Minute)
		q.Drop("gone")
		var got []string
		for range 3 {
			key, _ := q.Get()
			got = append(got, fmt.Sprint(key, " ", time.Since(began)))
			q.Done(key)
		}
		equal(t, []string{"b/next 1m0s", "a/hurried 2m0s", "a/last 1h0m0s"}, got)
		time.Sleep(2 * time.Hour)
		equal(t, 0, q.Len()+len(q.tenants))
	})
}

const workers = 4

// contenders runs a benchmark on controller-runtime's queue and on ours.
func contenders(b *testing.B, run func(*testing.B, queue)) {
	b.Run("stock", func(b *testing.B) { run(b, priorityqueue.New[string]("stock")) })
	b.Run("fair", func(b *testing.B) { run(b, New("fair", nil, tenantOf, 0)) })
}

// serve starts workers on q. It returns a function that shuts q down and waits for them.
func serve(q workqueue.TypedInterface[string], reconcile func(key string)) (stop func()) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for {
				key, isShutDown := q.Get()
				if isShutDown {
					return
				}
				reconcile(key)
				q.Done(key)
			}
		})
	}
	return func() {
		q.ShutDown()
		running.Wait()
	}
}

func BenchmarkQueueThroughput(b *testing.B) {
	for _, tenants := range []int{1, 100, 10_000} {
		keys := make([]string, 10_000)
		for i := range keys {
			keys[i] = fmt.Sprintf("t%d/%d", i%tenants, i)
		}
		b.Run(fmt.Sprint("tenants=", tenants), func(b *testing.B) {
			contenders(b, func(b *testing.B, q queue) {
				var left sync.WaitGroup
				defer serve(q, func(string) { left.Done() })()
				for b.Loop() {
					left.Add(len(keys))
					for _, key := range keys {
						q.Add(key)
					}
					left.Wait()
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(keys)), "ns/item")
			})
		})
	}
}

// BenchmarkQueueWait counts the reconciles of a busy tenant that end while another's
// item waits.
func BenchmarkQueueWait(b *testing.B) {
	contenders(b, func(b *testing.B, q queue) {
		var ended atomic.Int64
		served := make(chan int64)
		defer serve(q, func(key string) {
			if key == "small/x" {
				served <- ended.Load()
				return
			}
			time.Sleep(100 * time.Microsecond)
			ended.Add(1)
		})()
		for i := range 10_000 {
			q.Add(fmt.Sprint("big/first", i))
		}
		var waits []int64
		for added := int64(0); b.Loop(); {
			for ; added < ended.Load(); added++ {
				q.Add(fmt.Sprint("big/", added))
			}
			q.Add("small/x")
			before := ended.Load()
			waits = append(waits, max(<-served-before, 0))
		}
		slices.Sort(waits)
		b.ReportMetric(float64(waits[len(waits)*99/100]), "p99-reconciles-ahead")
	})
}
