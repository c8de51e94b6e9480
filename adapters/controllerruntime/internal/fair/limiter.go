package fair

import (
	"reflect"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"
)

// withOwnBuckets returns limiter with a new token bucket, of the same rate and burst, in place
// of each that it has. In a shared bucket, one tenant's failures would delay every tenant's
// retries. All other limiters stay shared, so limiter itself still answers Forget and NumRequeues.
func withOwnBuckets[T comparable](limiter workqueue.TypedRateLimiter[T]) workqueue.TypedRateLimiter[T] {
	switch limiter := limiter.(type) {
	case *workqueue.TypedBucketRateLimiter[T]:
		return &workqueue.TypedBucketRateLimiter[T]{Limiter: rate.NewLimiter(limiter.Limit(), limiter.Burst())}
	case *workqueue.TypedMaxOfRateLimiter[T]:
		var parts []workqueue.TypedRateLimiter[T]
		for _, part := range partsOf(limiter) {
			parts = append(parts, withOwnBuckets(part))
		}
		if len(parts) > 0 {
			return workqueue.NewTypedMaxOfRateLimiter(parts...)
		}
	}
	return limiter
}

// partsOf returns the limiters that a MaxOf combines. It uses reflection, because client-go does not
// export them, and returns nil if a later version keeps them in another form.
func partsOf[T comparable](limiter *workqueue.TypedMaxOfRateLimiter[T]) []workqueue.TypedRateLimiter[T] {
	for _, field := range reflect.ValueOf(limiter).Elem().Fields() {
		if field.Type() == reflect.TypeFor[[]workqueue.TypedRateLimiter[T]]() {
			return *(*[]workqueue.TypedRateLimiter[T])(field.Addr().UnsafePointer())
		}
	}
	return nil
}
