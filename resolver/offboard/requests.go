package offboard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/claims"
)

const requestTimeout = 30 * time.Second

// An answer is what a request has shown of a record.
type answer struct {
	object *corev1.ConfigMap // nil if there is none
	origin claims.Origin
}

// A sendFunc makes one request about the named record. old is the record's metadata, or nil if
// there is no record.
type sendFunc func(ctx context.Context, name string, old *metav1.ObjectMeta) (*answer, error)

// Read implements claims.Store.
func (s *store[K]) Read(ctx context.Context, key K) error {
	send := func(ctx context.Context, name string, _ *metav1.ObjectMeta) (*answer, error) {
		return s.get(ctx, name)
	}
	return s.request(ctx, key, nil, nil, send)
}

// Save implements claims.Store.
func (s *store[K]) Save(ctx context.Context, key K, revision uint64, contents claims.Contents) error {
	send := func(ctx context.Context, name string, old *metav1.ObjectMeta) (*answer, error) {
		written, err := s.write(ctx, key, old, contents)
		if err != nil {
			return s.afterConflict(ctx, name, old, err)
		}
		return &answer{object: written, origin: claims.Written}, nil
	}
	inMemory := &claims.Record{Contents: contents, Volatile: true}
	return s.request(ctx, key, &revision, inMemory, send)
}

// Erase implements claims.Store.
func (s *store[K]) Erase(ctx context.Context, key K, revision uint64) error {
	send := func(ctx context.Context, name string, old *metav1.ObjectMeta) (*answer, error) {
		err := s.client.Delete(ctx, name, *metav1.NewRVDeletionPrecondition(old.ResourceVersion))
		if err != nil {
			return s.afterConflict(ctx, name, old, err)
		}
		return &answer{origin: claims.Written}, nil
	}
	return s.request(ctx, key, &revision, nil, send)
}

// request calls send without the lock, and gives its answer to the Lifecycle. If revision is not
// nil, it does nothing unless the record is still at that revision. If the record cannot be stored,
// the Lifecycle gets inMemory instead.
func (s *store[K]) request(
	ctx context.Context, key K, revision *uint64, inMemory *claims.Record, send sendFunc,
) (err error) {
	name := recordName(s.group, key)
	old, mustSend := s.beginRequest(name, key, revision, inMemory)
	if !mustSend {
		return nil
	}
	// The slot must stop being busy even if the client panics.
	var got *answer
	defer func() { s.endRequest(name, got, inMemory) }()

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	got, err = send(ctx, name, old)
	return err
}

// beginRequest reports whether the request must go to the server. If so, it marks the slot as busy,
// and returns the record's metadata.
func (s *store[K]) beginRequest(
	name string, key K, revision *uint64, inMemory *claims.Record,
) (old *metav1.ObjectMeta, mustSend bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client == nil {
		s.ledger.Found(key, inMemory, claims.Written)
		return nil, false
	}
	sl := s.slot(name)
	sl.key = key
	sl.hasKey = true
	switch {
	case sl.damaged && revision != nil && *revision == 0:
		// A damaged record is never changed, so the write is kept in memory.
		s.ledger.Found(key, inMemory, claims.Written)
	case revision == nil || *revision == sl.revision:
		sl.busy = true
	}
	s.dropIfEmpty(name)
	return sl.meta, sl.busy
}

// endRequest publishes a request's answer, which is nil if the request has failed, and then the
// event that waited for it.
func (s *store[K]) endRequest(name string, got *answer, inMemory *claims.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sl := s.slots[name]
	s.clock++
	sl.busy = false
	sl.answeredAt = s.clock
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
		return &answer{origin: claims.Read}, nil
	case err != nil:
		return nil, err
	}
	return &answer{object: object, origin: claims.Read}, nil
}

// write creates key's record, or updates the one with the metadata old. It fails if the server has
// stored something other than what was sent.
func (s *store[K]) write(
	ctx context.Context, key K, old *metav1.ObjectMeta, contents claims.Contents,
) (*corev1.ConfigMap, error) {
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

// afterConflict handles a write that has failed. If someone else has changed the record, it reads
// the record and returns no error. The write is not retried, because the Lifecycle must plan again
// with what it finds. Any other failure is returned as it is.
func (s *store[K]) afterConflict(
	ctx context.Context, name string, old *metav1.ObjectMeta, failure error,
) (*answer, error) {
	wasDeleted := old != nil && apierrors.IsNotFound(failure)
	isConflict := wasDeleted || apierrors.IsConflict(failure) || apierrors.IsAlreadyExists(failure)
	if !isConflict {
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
