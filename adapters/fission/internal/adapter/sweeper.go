package adapter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// sweepPause is the least time between two of a Sweeper's lists.
const sweepPause = 10 * time.Second

// A Leftover is an object of the host's that may have lost its owner, which is a T.
type Leftover[T metav1.Object] struct {
	// Object is only asked for its name and UID.
	Object metav1.Object
	// IsOrphan reports whether the object still exists, and owners shows that nothing
	// desires it. It is asked of the watch, and then of a new list.
	IsOrphan func(owners *informerset.View[string, T]) bool
	// Remove queues the removal, and does not block.
	Remove func()
}

// A Sweeper removes the orphans of one run of one namespace. The watch on owners may lag
// behind the one that shows an object, so a missing owner is confirmed by a list that
// begins after the object was seen. A namespace without orphans makes no such list.
type Sweeper[T metav1.Object] struct {
	namespace string
	cluster   fission.Cluster
	declare   func(*Watches) *informerset.View[string, T]
	owners    *informerset.View[string, T]
	queue     *kit.Queue[string, string]
	nextList  time.Time // Only the queue's task touches it.

	mu       sync.Mutex
	suspects map[suspectKey]Leftover[T]
}

type suspectKey struct {
	name string
	uid  types.UID
}

const sweepTask = "leftovers"

// NewSweeper returns a Sweeper. owners has IndexByUID, and declare is the method of
// Watches that declares its kind.
func NewSweeper[T metav1.Object](
	scope *lifecycle.Scope[string], cluster fission.Cluster,
	owners *informerset.View[string, T], declare func(*Watches) *informerset.View[string, T],
) *Sweeper[T] {
	s := &Sweeper[T]{namespace: scope.Key(), cluster: cluster, declare: declare, owners: owners, suspects: map[suspectKey]Leftover[T]{}}
	s.queue = kit.NewQueue(scope, "sweep for", 1, s.sweep)
	return s
}

// Check has each of leftovers removed if it is an orphan. It never blocks.
func (s *Sweeper[T]) Check(leftovers ...Leftover[T]) {
	found := map[suspectKey]Leftover[T]{}
	for _, leftover := range leftovers {
		if leftover.IsOrphan(s.owners) {
			found[suspectKey{leftover.Object.GetName(), leftover.Object.GetUID()}] = leftover
		}
	}
	if len(found) > 0 {
		s.remember(found)
		s.queue.Add(sweepTask)
	}
}

func (s *Sweeper[T]) remember(suspects map[suspectKey]Leftover[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(s.suspects, suspects)
}

func (s *Sweeper[T]) takeSuspects() map[suspectKey]Leftover[T] {
	s.mu.Lock()
	suspects := s.suspects
	s.suspects = map[suspectKey]Leftover[T]{}
	s.mu.Unlock()
	maps.DeleteFunc(suspects, func(_ suspectKey, leftover Leftover[T]) bool { return !leftover.IsOrphan(s.owners) })
	return suspects
}

func (s *Sweeper[T]) sweep(ctx context.Context, _ string) error {
	if wait := time.Until(s.nextList); wait > 0 {
		s.queue.AddAfter(sweepTask, wait)
		return nil
	}
	suspects := s.takeSuspects()
	if len(suspects) == 0 {
		return nil
	}
	// What is not removed is kept until the watch shows its owner, or a list no longer does.
	defer s.remember(suspects)
	if err := s.removeConfirmed(ctx, suspects); err != nil {
		return fmt.Errorf("listing their owners: %w", err)
	}
	s.nextList = time.Now().Add(sweepPause)
	if len(suspects) > 0 {
		s.queue.AddAfter(sweepTask, sweepPause)
	}
	return nil
}

// removeConfirmed lists through a Set of its own, which is all that a fork's Feed allows.
func (s *Sweeper[T]) removeConfirmed(ctx context.Context, suspects map[suspectKey]Leftover[T]) (err error) {
	watches := NewWatches(s.cluster, nil)
	defer func() { err = errors.Join(err, watches.Set.Close()) }()
	listed := s.declare(watches)
	if err := watches.Err(); err != nil {
		return err
	}
	if err := IndexByUID(listed); err != nil {
		return err
	}
	if err := watches.Set.Add(ctx, s.namespace); err != nil {
		return err
	}
	for key, leftover := range suspects {
		if leftover.IsOrphan(listed) && leftover.IsOrphan(s.owners) {
			leftover.Remove()
			delete(suspects, key)
		}
	}
	return nil
}
