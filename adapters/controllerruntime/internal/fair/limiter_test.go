package fair

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"
)

type limiter = workqueue.TypedRateLimiter[string]

func newLimitedQueue(t *testing.T, l limiter) *Queue[string] {
	q := New(fmt.Sprint("fair", queues.Add(1)), l, tenantOf, 2)
	t.Cleanup(q.ShutDown)
	return q
}

func newBucket() limiter {
	return &workqueue.TypedBucketRateLimiter[string]{Limiter: rate.NewLimiter(10, 100)}
}

func failMany(q *Queue[string], tenant string) {
	for i := range 3000 {
		q.AddRateLimited(fmt.Sprint(tenant, "/", i))
	}
}

// timeToRetry fails key, and works through the queue until key comes up.
func timeToRetry(q *Queue[string], key string) time.Duration {
	began := time.Now()
	q.AddRateLimited(key)
	for {
		got, _ := q.Get()
		q.Done(got)
		if got == key {
			return time.Since(began).Round(time.Millisecond)
		}
	}
}

// A wrapper is a limiter of the user's own type.
type wrapper struct{ limiter }

func TestOneTenantsFailuresDoNotDelayAnothersRetry(t *testing.T) {
	stock := workqueue.DefaultTypedControllerRateLimiter[string]
	nested := func() limiter { return workqueue.NewTypedMaxOfRateLimiter(newBucket(), stock()) }
	for name, test := range map[string]struct {
		build func() limiter
		want  time.Duration
	}{
		"client-go's default": {stock, 5 * time.Millisecond},
		"nested":              {nested, 5 * time.Millisecond},
		"a bucket alone":      {newBucket, 0},
		"the user's own":      {func() limiter { return wrapper{stock()} }, 290100 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := newLimitedQueue(t, test.build())
				failMany(q, "broken")
				equal(t, test.want, timeToRetry(q, "other/x"))
			})
		})
	}
}

func TestATenantKeepsTheRateBurstAndBackoffOfTheLimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newLimitedQueue(t, workqueue.DefaultTypedControllerRateLimiter[string]())
		failMany(q, "broken")
		time.Sleep(10*time.Second + time.Millisecond)
		equal(t, 100+10*10, q.Len())

		equal(t, 5*time.Millisecond, timeToRetry(q, "other/x"))
		equal(t, 10*time.Millisecond, timeToRetry(q, "other/x"))
		equal(t, 2, q.NumRequeues("other/x"))
		q.Forget("other/x")
		equal(t, 5*time.Millisecond, timeToRetry(q, "other/x"))
	})
}

func TestABucketIsForgottenWithItsTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newLimitedQueue(t, workqueue.DefaultTypedControllerRateLimiter[string]())
		failMany(q, "broken")
		q.Drop("broken")
		equal(t, 0, len(q.tenants))

		// A key in flight keeps the tenant, but must not keep its debt.
		q.Add("broken/slow")
		q.Get()
		failMany(q, "broken")
		q.Drop("broken")
		equal(t, 5*time.Millisecond, timeToRetry(q, "broken/0"))
	})
}
