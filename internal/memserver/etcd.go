package memserver

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Restore creates objects as a backup tool does: with new UIDs, and leaving alone those
// that exist.
func Restore[T Object](s *Server, backup []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, obj := range backup {
		if s.find(obj) == nil {
			obj = clone(obj)
			obj.SetUID("")
			s.commit(nil, obj)
		}
	}
}

// Compact forgets the history. A watch that has yet to deliver some of it ends with 410
// Gone, and so does one that resumes from there.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.compact()
}

// compact is Compact for a caller that holds s.mu.
func (s *Server) compact() {
	s.oldest = s.revision
	for _, t := range s.tables {
		t.history = nil
		t.changed.Notify()
	}
}

// Snapshot saves etcd. restore takes the server back to that state, with its UIDs and its
// revision. The caller must have ended the watches first, as a real restore does.
func (s *Server) Snapshot() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	revision := s.revision
	saved := map[*table]map[types.NamespacedName]Object{}
	for _, t := range s.tables {
		saved[t] = maps.Clone(t.objects)
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, t := range s.tables {
			clear(t.objects)
			maps.Copy(t.objects, saved[t])
		}
		s.revision = revision
		s.compact()
	}
}

// Advance moves the revision ahead, as writes to other kinds do. It expires no watch.
func (s *Server) Advance(by int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revision += by
}

// Bump moves the revision ahead and compacts, as a restore with --bump-revision does. That
// is one step, so every watch expires.
func (s *Server) Bump(by int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revision += by
	s.compact()
}

// Rebuild makes the server a new and empty cluster at the same address. No watch sees
// the old objects deleted.
func (s *Server) Rebuild() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tables {
		clear(t.objects)
	}
	s.commit(nil, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}})
	s.compact()
}
