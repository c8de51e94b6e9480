package adapter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

const (
	// sweepPause is the least time between two of a Sweeper's lists.
	sweepPause = 10 * time.Second
	// sweepTask is the only item in a Sweeper's queue.
	sweepTask = "leftovers"
)

// A SweeperConfig says how to find and remove the orphans whose owners are of one kind.
type SweeperConfig[Owner metav1.Object] struct {
	Cluster fission.Cluster
	// Owners is the adapter's watch on the owners. It must have IndexByUID.
	Owners *informerset.View[string, Owner]
	// DeclareOwners is the method of Watches that declares the owners' kind.
	DeclareOwners func(*Watches) *informerset.View[string, Owner]
	// IsOrphan reports whether owners shows that nothing desires obj. It is called with Owners,
	// and then with a View that holds a new list.
	IsOrphan func(owners *informerset.View[string, Owner], obj metav1.Object) bool
	// Remove queues the removal of an orphan, and must not block.
	Remove func(obj metav1.Object)
}

// A Sweeper removes the orphans of one run of one namespace. The watch on owners may lag
// behind the one that shows an object, so a missing owner is confirmed by a list that
// begins after the object was seen. A namespace without orphans makes no such list.
type Sweeper[Owner metav1.Object] struct {
	config    SweeperConfig[Owner]
	namespace string
	queue     *kit.Queue[string, string]
	// nextList is the earliest time for another list. Only sweep uses it, so it needs no lock.
	nextList time.Time

	mu       sync.Mutex
	suspects suspects
}

// suspects are the leftovers that the watch shows as orphans, and that no list has confirmed yet.
type suspects map[suspectKey]Leftover

type suspectKey struct {
	name string
	uid  types.UID
}

// NewSweeper returns a Sweeper that works until scope stops.
func NewSweeper[Owner metav1.Object](scope *lifecycle.Scope[string], config SweeperConfig[Owner]) *Sweeper[Owner] {
	s := &Sweeper[Owner]{config: config, namespace: scope.Key(), suspects: suspects{}}
	s.queue = kit.NewQueue(scope, "sweep for", 1, s.sweep)
	return s
}

// Check queues the removal of those leftovers that are orphans, once a list has confirmed that. One
// list serves for all the leftovers of one call. Check never blocks.
func (s *Sweeper[Owner]) Check(leftovers ...[]Leftover) {
	found := suspects{}
	for _, leftover := range slices.Concat(leftovers...) {
		if s.isOrphan(s.config.Owners, leftover) {
			key := suspectKey{name: leftover.object.GetName(), uid: leftover.object.GetUID()}
			found[key] = leftover
		}
	}
	if len(found) > 0 {
		s.remember(found)
		s.queue.Add(sweepTask)
	}
}

// isOrphan applies the adapter's rule, and reports false for an object that is gone or terminating.
func (s *Sweeper[Owner]) isOrphan(owners *informerset.View[string, Owner], leftover Leftover) bool {
	return s.config.IsOrphan(owners, leftover.object) && leftover.isLive()
}

func (s *Sweeper[Owner]) remember(found suspects) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(s.suspects, found)
}

// takeSuspects empties s.suspects, and returns those that the watch still shows as orphans.
func (s *Sweeper[Owner]) takeSuspects() suspects {
	s.mu.Lock()
	taken := s.suspects
	s.suspects = suspects{}
	s.mu.Unlock()
	maps.DeleteFunc(taken, func(_ suspectKey, leftover Leftover) bool { return !s.isOrphan(s.config.Owners, leftover) })
	return taken
}

// sweep is the queue's handler. It lists the owners once, if there are suspects.
func (s *Sweeper[Owner]) sweep(ctx context.Context, _ string) error {
	if wait := time.Until(s.nextList); wait > 0 {
		s.queue.AddAfter(sweepTask, wait)
		return nil
	}
	taken := s.takeSuspects()
	if len(taken) == 0 {
		return nil
	}
	// A suspect that is not removed stays one until the watch shows its owner, or a later list
	// confirms that it has none.
	defer s.remember(taken)
	if err := s.removeConfirmed(ctx, taken); err != nil {
		return fmt.Errorf("listing their owners: %w", err)
	}
	s.nextList = time.Now().Add(sweepPause)
	if len(taken) > 0 {
		s.queue.AddAfter(sweepTask, sweepPause)
	}
	return nil
}

// removeConfirmed lists the owners, removes the orphans that the list confirms, and deletes those
// from taken. It lists through a short-lived Set, because a fork's Feed offers no other way.
func (s *Sweeper[Owner]) removeConfirmed(ctx context.Context, taken suspects) (err error) {
	watches := NewWatches(s.config.Cluster, nil)
	defer func() { err = errors.Join(err, watches.Set.Close()) }()
	listed := s.config.DeclareOwners(watches)
	if err := watches.Err(); err != nil {
		return err
	}
	if err := IndexByUID(listed); err != nil {
		return err
	}
	if err := watches.Set.Add(ctx, s.namespace); err != nil {
		return err
	}
	for key, leftover := range taken {
		if s.isOrphan(listed, leftover) && s.isOrphan(s.config.Owners, leftover) {
			s.config.Remove(leftover.object)
			delete(taken, key)
		}
	}
	return nil
}
