package offboard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/claims"
)

const requestTimeout = 30 * time.Second

// A store keeps the records in ConfigMaps, and tells the Lifecycle of each version of one
// once and in order, whether a request or the watch brings it. Without a client, and for
// a record that must be left alone, it only echoes what the Lifecycle saves.
type store[K comparable] struct {
	node      *claims.Node[K]
	client    Records // may be nil
	group     string
	namespace atomic.Pointer[string] // of the records, once one has been seen

	// mu is taken before the Lifecycle's lock.
	mu     sync.Mutex
	ledger claims.Ledger[K]
	slots  map[string]*slot[K] // by the record's name
	// clock counts the versions that the Lifecycle has been given, and the requests.
	clock     uint64
	listBegan uint64
	// isRestored says that the latest list follows a restore of etcd.
	isRestored bool
}

// A slot is what is known of one record's name.
type slot[K comparable] struct {
	key    K
	hasKey bool

	// meta is nil if there is no record. Such a slot is kept until the watch has caught
	// up, so that it cannot bring the record back.
	meta            *metav1.ObjectMeta
	resourceVersion string
	revision        uint64 // zero unless the Lifecycle has been given the record
	damaged         bool
	// restoredVersion is the resource version that a restore of etcd has brought back.
	restoredVersion string

	// While a request is in flight, the watch's latest event waits in deferred.
	busy       bool
	deferred   *event
	answeredAt uint64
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

// An answer is what a request has shown of a record.
type answer struct {
	object *corev1.ConfigMap // nil if there is none
	origin claims.Origin
}

// Read implements claims.Store.
func (s *store[K]) Read(ctx context.Context, key K) error {
	return s.request(ctx, key, nil, nil, func(ctx context.Context, name string, _ *metav1.ObjectMeta) (*answer, error) {
		return s.get(ctx, name)
	})
}

// Save implements claims.Store.
func (s *store[K]) Save(ctx context.Context, key K, revision uint64, contents claims.Contents) error {
	inMemory := &claims.Record{Contents: contents, Volatile: true}
	return s.request(ctx, key, &revision, inMemory, func(ctx context.Context, name string, old *metav1.ObjectMeta) (*answer, error) {
		written, err := s.write(ctx, key, old, contents)
		if err != nil {
			return s.afterConflict(ctx, name, old, err)
		}
		return &answer{written, claims.Written}, nil
	})
}

// Erase implements claims.Store.
func (s *store[K]) Erase(ctx context.Context, key K, revision uint64) error {
	return s.request(ctx, key, &revision, nil, func(ctx context.Context, name string, old *metav1.ObjectMeta) (*answer, error) {
		if err := s.client.Delete(ctx, name, *metav1.NewRVDeletionPrecondition(old.ResourceVersion)); err != nil {
			return s.afterConflict(ctx, name, old, err)
		}
		return &answer{nil, claims.Written}, nil
	})
}

// request calls send without the lock, and gives its answer to the Lifecycle. It does
// nothing if the record is not at revision, unless that is nil. If the record cannot be
// stored, the Lifecycle gets inMemory instead.
func (s *store[K]) request(
	ctx context.Context, key K, revision *uint64, inMemory *claims.Record,
	send func(ctx context.Context, name string, old *metav1.ObjectMeta) (*answer, error),
) (err error) {
	name := recordName(s.group, key)
	old, mustSend := s.begin(name, key, revision, inMemory)
	if !mustSend {
		return nil
	}
	var got *answer
	defer func() { s.end(name, got, inMemory) }() // also if the client panics
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	got, err = send(ctx, name, old)
	return err
}

func (s *store[K]) begin(name string, key K, revision *uint64, inMemory *claims.Record) (old *metav1.ObjectMeta, mustSend bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client == nil {
		s.ledger.Found(key, inMemory, claims.Written)
		return nil, false
	}
	sl := s.slot(name)
	sl.key, sl.hasKey = key, true
	switch {
	case sl.damaged && revision != nil && *revision == 0:
		s.ledger.Found(key, inMemory, claims.Written)
	case revision == nil || *revision == sl.revision:
		sl.busy = true
	}
	s.dropIfEmpty(name)
	return sl.meta, sl.busy
}

func (s *store[K]) end(name string, got *answer, inMemory *claims.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sl := s.slots[name]
	s.clock++
	sl.busy, sl.answeredAt = false, s.clock
	if got != nil {
		s.publish(name, got.object, got.origin)
		if sl.damaged && got.origin == claims.Written {
			s.ledger.Found(sl.key, inMemory, claims.Written)
		}
	}
	if deferred := sl.deferred; deferred != nil {
		sl.deferred = nil
		s.receive(*deferred)
	}
	s.dropIfEmpty(name)
}

func (s *store[K]) get(ctx context.Context, name string) (*answer, error) {
	object, err := s.client.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return &answer{nil, claims.Read}, nil
	case err != nil:
		return nil, err
	}
	return &answer{object, claims.Read}, nil
}

func (s *store[K]) write(ctx context.Context, key K, old *metav1.ObjectMeta, contents claims.Contents) (*corev1.ConfigMap, error) {
	object, err := encode(old, s.group, key, contents)
	if err != nil {
		return nil, err
	}
	sent := maps.Clone(object.Data)
	if old == nil {
		object, err = s.client.Create(ctx, object, metav1.CreateOptions{})
	} else {
		object, err = s.client.Update(ctx, object, metav1.UpdateOptions{})
	}
	if err != nil {
		return nil, err
	}
	for entry, value := range sent {
		if got, ok := object.Data[entry]; !ok || got != value {
			return nil, fmt.Errorf("the server did not store the entry %q, as when a webhook changes it", entry)
		}
	}
	if object.Labels[labelGroup] != s.group {
		return nil, errors.New("the server did not store its label, as when a webhook changes it")
	}
	if contents.State == claims.Serving && object.Annotations[annotationConfirmed] == "true" {
		return nil, errors.New("the server kept its confirmation, as when a webhook adds it")
	}
	return object, nil
}

// afterConflict reads a record that someone else has changed. That is no failure: the
// Lifecycle plans again with what it finds. Any other error is returned as it is.
func (s *store[K]) afterConflict(ctx context.Context, name string, old *metav1.ObjectMeta, failure error) (*answer, error) {
	if !apierrors.IsConflict(failure) && !apierrors.IsAlreadyExists(failure) && (old == nil || !apierrors.IsNotFound(failure)) {
		return nil, failure
	}
	got, err := s.get(ctx, name)
	if err != nil {
		return nil, err
	}
	stillAbsent := old == nil && got.object == nil
	unchanged := old != nil && got.object != nil && got.object.ResourceVersion == old.ResourceVersion
	if stillAbsent || unchanged {
		return nil, failure
	}
	return got, nil
}

func (s *store[K]) slot(name string) *slot[K] {
	if s.slots[name] == nil {
		s.slots[name] = &slot[K]{}
	}
	return s.slots[name]
}

func (s *store[K]) dropIfEmpty(name string) {
	if sl := s.slots[name]; sl != nil && !sl.busy && sl.meta == nil && sl.resourceVersion == "" {
		delete(s.slots, name)
	}
}

// publish makes object the present version of a record, or takes nil for none. mu is held.
func (s *store[K]) publish(name string, object *corev1.ConfigMap, origin claims.Origin) {
	sl := s.slot(name)
	wasDamaged := sl.damaged
	sl.meta, sl.revision = nil, 0
	var found *claims.Record
	var damage error
	if object != nil {
		meta := object.ObjectMeta
		meta.ManagedFields = nil // an update without them leaves them as they are
		sl.meta, sl.resourceVersion = &meta, meta.ResourceVersion
		s.noteNamespace(meta.Namespace)

		var key K
		var record claims.Record
		key, record, damage = decode[K](object, s.group)
		if damage == nil {
			s.clock++
			sl.key, sl.hasKey, sl.revision = key, true, s.clock
			record.Revision = sl.revision
			record.Restored = record.Restored || sl.restoredVersion != "" && sl.restoredVersion == meta.ResourceVersion
			found = &record
		}
	}
	sl.damaged = damage != nil
	if sl.damaged || wasDamaged {
		s.node.ReportInput("record "+name, damage)
	}
	// What the Lifecycle has in place of a damaged record stands.
	keepsInMemory := sl.damaged && (wasDamaged || origin == claims.Written)
	if sl.hasKey && !keepsInMemory {
		s.ledger.Found(sl.key, found, origin)
	}
}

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

// confirmCommand is called only for records that are stored, so their namespace is known.
func (s *store[K]) confirmCommand(records string) string {
	return fmt.Sprintf("kubectl annotate configmaps -n %s %s %s=true --overwrite", *s.namespace.Load(), records, annotationConfirmed)
}
