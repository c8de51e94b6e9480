package offboard

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/revision"
)

// watch follows the records of all replicas, and blocks until ctx ends. Without a client
// it returns at once.
func (s *store[K]) watch(ctx context.Context) {
	listed := sync.OnceFunc(func() {
		s.ledger.Listed()
		s.node.Synced()
	})
	if s.client == nil {
		listed()
		return
	}
	opts := listwatch.Options{
		LabelSelector: labelGroup + "=" + s.group,
		Small:         true,
		Listing:       s.noteListing,
		Listed:        s.noteListed,
	}
	listwatch.Run(ctx, s.client, opts, &recordWatch[K]{store: s, listed: listed})
}

// A recordWatch is the listwatch.Sink of the records.
type recordWatch[K comparable] struct {
	store  *store[K]
	listed func() // says that the first list is in; later calls do nothing
}

// An event is one change that the watch reports.
type event struct {
	object  *corev1.ConfigMap
	deleted bool
}

// noteListing notes when a list begins, because a request that ends after that may have a newer
// answer than the list.
func (s *store[K]) noteListing() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listBegan = s.clock
}

// noteListed notes whether the next Replace follows a restore of etcd. The records cannot show
// that, because such a restore keeps their UIDs, unlike one from a backup.
func (s *store[K]) noteListed(_ uint64, followsRestore bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isRestored = followsRestore
}

func (w *recordWatch[K]) Keep(obj runtime.Object) *corev1.ConfigMap { return obj.(*corev1.ConfigMap) }

func (w *recordWatch[K]) Trouble(err error) {
	w.store.node.Report("", fmt.Errorf("records: %w", err))
}

func (w *recordWatch[K]) Watching() {
	w.store.node.Report("", nil)
	w.listed()
}

func (w *recordWatch[K]) Put(obj runtime.Object) { w.pass(event{object: w.Keep(obj)}) }

func (w *recordWatch[K]) Delete(obj runtime.Object) {
	w.pass(event{object: w.Keep(obj), deleted: true})
}

// pass gives the store an event of the watch.
func (w *recordWatch[K]) pass(e event) {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	// An object without the label comes as a deletion, which matters only if it has been a record.
	isLabelled := e.object.Labels[labelGroup] == s.group
	if isLabelled || s.slots[e.object.Name] != nil {
		s.receive(e)
	}
}

// receive applies an event, unless a request has already shown a later state of the record. While a
// request is in flight, the event waits for it. mu is held.
func (s *store[K]) receive(e event) {
	name := e.object.Name
	sl := s.slot(name)
	if sl.busy {
		sl.deferred = &e
		return
	}
	order := compareVersions(e.object.ResourceVersion, sl.resourceVersion)
	if !e.deleted {
		if order == newer {
			s.publish(name, e.object, claims.Watched)
		}
		return
	}
	if order == older {
		return
	}
	if sl.meta != nil {
		if e.object.UID != sl.meta.UID {
			// The event is about an earlier record of the same name.
			return
		}
		s.publish(name, nil, claims.Watched)
	}
	delete(s.slots, name)
}

// Replace implements listwatch.Sink. The list overrules what the store knows of each record, unless
// a request may have overtaken it.
func (w *recordWatch[K]) Replace(list []*corev1.ConfigMap) {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	listed := make(map[string]bool, len(list))
	for _, object := range list {
		listed[object.Name] = true
		sl := s.slot(object.Name)
		switch {
		case s.isAheadOfList(sl):
			s.receive(event{object: object})
		case sl.meta == nil || compareVersions(object.ResourceVersion, sl.resourceVersion) != same:
			if s.isRestored {
				sl.restoredVersion = object.ResourceVersion
			}
			// Even an older version is published, since a restore may have brought it back.
			s.publish(object.Name, object, claims.Watched)
		}
	}
	for name, sl := range s.slots {
		if listed[name] || s.isAheadOfList(sl) {
			continue
		}
		if sl.meta != nil {
			s.publish(name, nil, claims.Read)
		}
		delete(s.slots, name)
	}
}

// isAheadOfList reports whether a request for the record is in flight, or has ended since the
// latest list began. mu is held.
func (s *store[K]) isAheadOfList(sl *slot[K]) bool { return sl.busy || sl.answeredAt > s.listBegan }

// An order says how one resource version compares with another.
type order int

const (
	older order = iota
	same
	newer
)

// compareVersions says whether version is older or newer than known. If either is not a number, it
// takes version for newer. That costs a request at most, because the server checks every write
// against the version that it was based on.
func compareVersions(version, known string) order {
	switch {
	case version == known && version != "":
		return same
	case revision.IsBefore(revision.Of(version), revision.Of(known)):
		return older
	}
	return newer
}
