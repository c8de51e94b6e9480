package lifecycle

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/internal/claims"
)

// Confirm asks the source's server whether the key's name has passed to another tenant, and returns
// [ErrNameReused] if so. It blocks until the server answers or ctx ends. An answer may serve for
// 2 seconds, which is less than the namespace controller takes to begin a deletion.
//
// A namespace that is deleted and made again keeps its name, so while the source's watch lags, a
// run can read the objects of the new one. A nil error means that whatever the run has read before
// the call is its own tenant's, or no longer exists. Ask before a write that only a drain would undo.
//
// Only resolver.Namespaces has a server to ask. For the keys of other sources it returns nil.
func (s *Scope[K]) Confirm(ctx context.Context) error {
	own, found := s.finding()
	if found.AskHolder == nil {
		return nil
	}
	currentID, err := found.AskHolder(ctx)
	switch {
	case err != nil:
		// The cause is not wrapped, because its 403 or 404 says nothing about the tenant's objects.
		return fmt.Errorf("cannot tell whether the tenant's name has been reused: %s", err.Error())
	case currentID != "" && currentID != own.ID:
		return ErrNameReused
	}
	return nil
}

// finding returns the identity of the scope's tenant, and what the source knows of it.
func (s *Scope[K]) finding() (claims.Identity, claims.Finding) {
	l := s.lifecycle
	l.lock()
	defer l.mu.Unlock()
	own := s.identity
	// Since the start, the source may have added the tenant's ID or its issuer to the entry.
	if own.ID == "" || own.ID == s.entry.identity.ID {
		own = s.entry.identity
	}
	if l.source == nil || s.isRoot() {
		return own, claims.Finding{}
	}
	return own, l.source.Claim(s.Key(), own).Finding
}
