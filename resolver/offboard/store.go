package offboard

import (
	"fmt"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/claims"
)

// A store is the claims.Store that keeps the records in ConfigMaps. It gives the Lifecycle each
// version of a record once and in order, whether a request or the watch brings it. Without a
// client, and for a record that is damaged, it stores nothing and only echoes what the Lifecycle
// saves.
type store[K comparable] struct {
	node      *claims.Node[K]
	client    Records                // may be nil
	group     string                 // Options.Name
	namespace atomic.Pointer[string] // of the records, once one has been seen

	// mu guards the fields below, and the slots. It is taken before the Lifecycle's lock.
	mu     sync.Mutex
	ledger claims.Ledger[K]
	slots  map[string]*slot[K] // by the record's name
	// clock is a logical clock. It advances with each version that the Lifecycle is given, and at
	// the end of each request.
	clock uint64
	// listBegan is what the clock read when the latest list began.
	listBegan uint64
	// isRestored says that the latest list follows a restore of etcd.
	isRestored bool
}

// A slot is what is known of one record's name.
type slot[K comparable] struct {
	key    K
	hasKey bool // false if only a damaged record has been seen, which names no key

	// meta is nil if there is no record. Such a slot is kept until the watch has caught
	// up, so that it cannot bring the record back.
	meta            *metav1.ObjectMeta
	resourceVersion string // of the latest version that was seen, even if that is deleted now
	revision        uint64 // zero unless the Lifecycle has been given the record
	damaged         bool   // the record cannot be decoded, and must be left alone
	// restoredVersion is the resource version that a restore of etcd has brought back.
	restoredVersion string

	busy       bool   // a request is in flight
	deferred   *event // the watch's latest event, which waits for that request to end
	answeredAt uint64 // what the clock read when the latest request ended
}

func newStore[K comparable](node *claims.Node[K], client Records, group string) *store[K] {
	return &store[K]{node: node, client: client, group: group, slots: map[string]*slot[K]{}}
}

// connect gives steps to the Lifecycle, which takes none before the records are listed.
func (s *store[K]) connect(steps claims.Steps[K]) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ledger, err = s.node.Offboard(steps)
	return err
}

// slot returns the slot of the named record, and makes one if there is none. mu is held.
func (s *store[K]) slot(name string) *slot[K] {
	if s.slots[name] == nil {
		s.slots[name] = &slot[K]{}
	}
	return s.slots[name]
}

// dropIfEmpty drops a slot that is idle and has never had a record. mu is held.
func (s *store[K]) dropIfEmpty(name string) {
	sl := s.slots[name]
	if sl == nil || sl.busy {
		return
	}
	if sl.meta == nil && sl.resourceVersion == "" {
		delete(s.slots, name)
	}
}

// publish makes object the present version of a record, and gives it to the Lifecycle. A nil object
// means that there is no record. mu is held.
func (s *store[K]) publish(name string, object *corev1.ConfigMap, origin claims.Origin) {
	sl := s.slot(name)
	wasDamaged := sl.damaged
	sl.meta = nil
	sl.revision = 0
	var found *claims.Record
	var damage error
	if object != nil {
		meta := object.ObjectMeta
		meta.ManagedFields = nil // an update without them leaves them as they are
		sl.meta = &meta
		sl.resourceVersion = meta.ResourceVersion
		s.noteNamespace(meta.Namespace)

		var key K
		var record claims.Record
		key, record, damage = decode[K](object, s.group)
		if damage == nil {
			s.clock++
			sl.key = key
			sl.hasKey = true
			sl.revision = s.clock
			record.Revision = sl.revision
			if sl.restoredVersion != "" && sl.restoredVersion == meta.ResourceVersion {
				record.Restored = true
			}
			found = &record
		}
	}
	sl.damaged = damage != nil
	if sl.damaged || wasDamaged {
		s.node.ReportInput("record "+name, damage)
	}
	// The record that the Lifecycle keeps in memory, in place of a damaged one, must not be replaced.
	hasInMemory := wasDamaged || origin == claims.Written
	keepsInMemory := sl.damaged && hasInMemory
	if sl.hasKey && !keepsInMemory {
		s.ledger.Found(sl.key, found, origin)
	}
}

// noteNamespace remembers the records' namespace for confirmCommand, since the client does not say
// which it is.
func (s *store[K]) noteNamespace(namespace string) {
	if s.namespace.Load() == nil {
		s.namespace.Store(&namespace)
	}
}

// ConfirmCommand implements claims.Store.
func (s *store[K]) ConfirmCommand(key K) string { return s.confirmCommand(recordName(s.group, key)) }

// ConfirmAllCommand implements claims.Store.
func (s *store[K]) ConfirmAllCommand() string {
	return s.confirmCommand("-l " + labelGroup + "=" + s.group)
}

// confirmCommand returns the kubectl command that confirms the held departures of some records. It
// is called only for records that are stored, so their namespace is known.
func (s *store[K]) confirmCommand(records string) string {
	return fmt.Sprintf("kubectl annotate configmaps -n %s %s %s=true --overwrite",
		*s.namespace.Load(), records, annotationConfirmed)
}
