package informerset

import (
	"context"
	"io"
	"slices"
	"sync"

	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/internal/listwatch"
)

// An errorFanOut shares an informer's one watch error handler between Views.
type errorFanOut struct {
	mu        sync.Mutex // held while the receivers are called
	receivers []errorReceiver
	last      error
}

// An errorReceiver is an informerHandler without its type parameters.
type errorReceiver interface{ failed(error) }

// add adds a receiver. If the informer has failed and has never synced, the receiver gets its
// latest error at once.
func (f *errorFanOut) add(r errorReceiver, hasSynced bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.receivers = append(f.receivers, r)
	if f.last != nil && !hasSynced {
		r.failed(f.last)
	}
}

func (f *errorFanOut) remove(r errorReceiver) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.receivers = slices.DeleteFunc(f.receivers, func(other errorReceiver) bool { return other == r })
}

// handle is the informer's watch error handler. It drops the errors with which a watch ends in the
// ordinary way.
func (f *errorFanOut) handle(_ context.Context, _ *cache.Reflector, err error) {
	if err == io.EOF || listwatch.IsExpired(err) { //nolint:errorlint // a list that was cut off wraps io.EOF
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last = err
	for _, r := range f.receivers {
		r.failed(err)
	}
}
