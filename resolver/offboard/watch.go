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
	opts := listwatch.Options{LabelSelector: labelGroup + "=" + s.group, Small: true, Listing: s.noteListing, Listed: s.noteListed}
	listwatch.Run(ctx, s.client, opts, &recordWatch[K]{store: s, listed: listed})
}

// A recordWatch is the Sink of the store's loop.
type recordWatch[K comparable] struct {
	store  *store[K]
	listed func()
}

// An event is one change that the watch reports.
type event struct {
	object  *corev1.ConfigMap
	deleted bool
}

// noteListing notes when a list begins, because requests that end after that know better.
func (s *store[K]) noteListing() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listBegan = s.clock
}

// noteListed is needed because a restore of etcd keeps a record's UID, unlike one from a backup.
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

func (w *recordWatch[K]) pass(e event) {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	isOurs := e.object.Labels[labelGroup] == s.group || e.deleted && s.slots[e.object.Name] != nil
	if isOurs { // a fake watch ignores the selector
		s.receive(e)
	}
}

// receive drops an event that a request has overtaken. mu is held.
func (s *store[K]) receive(e event) {
	name := e.object.Name
	sl := s.slot(name)
	switch known, order := sl.meta != nil, compareVersions(e.object.ResourceVersion, sl.resourceVersion); {
	case sl.busy:
		sl.deferred = &e
	case e.deleted && known && (order == older || e.object.UID != sl.meta.UID):
	case e.deleted && known:
		s.publish(name, nil, claims.Watched)
		delete(s.slots, name)
	case e.deleted && order != older:
		delete(s.slots, name)
	case !e.deleted && order == newer:
		s.publish(name, e.object, claims.Watched)
	}
}

func (w *recordWatch[K]) Replace(list []*corev1.ConfigMap) {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	listed := make(map[string]bool, len(list))
	for _, object := range list {
		listed[object.Name] = true
		switch sl := s.slot(object.Name); {
		case s.isAheadOfList(sl):
			s.receive(event{object: object})
		case sl.meta == nil || compareVersions(object.ResourceVersion, sl.resourceVersion) != same:
			if s.isRestored {
				sl.restoredVersion = object.ResourceVersion
			}
			s.publish(object.Name, object, claims.Watched) // even an older one, as after a restore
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

func (s *store[K]) isAheadOfList(sl *slot[K]) bool { return sl.busy || sl.answeredAt > s.listBegan }

type order int

const (
	older order = iota
	same
	newer
)

// compareVersions takes a version that is no number for a newer one. That costs a request
// at most, because the server checks every write against the version that it was based on.
func compareVersions(version, known string) order {
	switch {
	case version == known && version != "":
		return same
	case revision.IsBefore(revision.Of(version), revision.Of(known)):
		return older
	}
	return newer
}
