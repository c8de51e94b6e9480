package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// stormRecords remembers every record that there has been. A tenant that comes and goes while no
// replica works needs no departure, so the model alone cannot tell which tenants do.
type stormRecords struct {
	mu sync.Mutex
	// hasEnded is true for a stay whose record has been erased, or now names another namespace.
	hasEnded map[stormStay]bool
}

// A stormStay is the time for which one record names one namespace.
type stormStay struct {
	name              string
	record, namespace types.UID
}

func stayOf(record *corev1.ConfigMap) stormStay {
	return stormStay{
		name:      strings.Trim(record.Data["key"], `"`),
		record:    record.UID,
		namespace: types.UID(record.Data["version"]),
	}
}

// watchStormRecords must be called before the first replica starts. It watches until the test ends.
func watchStormRecords(s *storm) *stormRecords {
	ctx, configMaps := s.t.Context(), s.cluster.Client.CoreV1().ConfigMaps(s.in.namespace)
	empty, err := s.in.records(ctx)
	must(s.t, err)
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, empty.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (apiwatch.Interface, error) {
			opts.LabelSelector = recordLabel
			return configMaps.Watch(ctx, opts)
		},
	})
	must(s.t, err)

	r := &stormRecords{hasEnded: map[stormStay]bool{}}
	var reader sync.WaitGroup
	reader.Go(func() {
		for event := range watcher.ResultChan() {
			record, ok := event.Object.(*corev1.ConfigMap)
			if !ok {
				s.note(s.name, fmt.Sprint("the watch of the records has failed, so the storm cannot settle: ",
					event.Object))
				continue
			}
			// A tenant starts only once its record is complete, and needs no departure before.
			stay, isComplete := stayOf(record), record.Data["uid"] != ""
			s.note(stay.name, fmt.Sprintf("record %s: %s of %.8s, complete: %t", event.Type, record.Data["state"],
				stay.namespace, isComplete))
			if isComplete {
				r.note(stay, event.Type == apiwatch.Deleted)
			}
		}
		<-watcher.Done()
	})
	s.t.Cleanup(reader.Wait)
	return r
}

func (r *stormRecords) note(stay stormStay, isErased bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for earlier := range r.hasEnded {
		if earlier.name == stay.name {
			r.hasEnded[earlier] = true
		}
	}
	r.hasEnded[stay] = isErased
}

// stays returns the namespace of each stay under a name.
func (r *stormRecords) stays(name string) (ended, current []types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for stay, hasEnded := range r.hasEnded {
		if stay.name != name {
			continue
		}
		if hasEnded {
			ended = append(ended, stay.namespace)
		} else {
			current = append(current, stay.namespace)
		}
	}
	return ended, current
}
