package rights

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/internal/gate"
)

// A pair is the binding and the Role of one namespace. To take the pair is to add the finalizer to both, and
// to release it is to remove that. Both are done in an order that lets the next process finish after a crash.
// A pair is not safe for concurrent use.
type pair struct {
	*Holder
	namespace string

	wasRead    bool
	role       string // the Role that the binding named when it was last read
	formerRole string // a Role that the binding no longer names, and that may still have the finalizer
	heldRole   string // the last Role that is known to have got the finalizer, until that is known to be gone
	stamped    bool   // a webhook has been seen to add to an edit of the binding
}

// A snapshot is what one read has found. An object that does not exist is nil.
type snapshot struct {
	binding, role object
	// roleErr is kept apart, because some decisions must not wait for the Role.
	roleErr error
}

// isBeingDeleted reports whether either object is.
func (s snapshot) isBeingDeleted() bool { return isBeingDeleted(s.binding) || isBeingDeleted(s.role) }

// lacksRole reports whether the binding names a Role that is known not to exist.
func (s snapshot) lacksRole() bool {
	return roleOf(s.binding) != "" && s.role == nil && s.roleErr == nil
}

// read fetches the binding and its Role, and notes if the binding has stopped naming a Role. Each piece of
// work begins with it, so it blocks until that work's turn at the server's gate.
func (p *pair) read(ctx context.Context, turn gate.Request) (snapshot, error) {
	binding, err := p.find(ctx, turn, bindingKind, p.namespace, p.opts.Binding)
	if err != nil {
		return snapshot{}, err
	}
	switch {
	case binding == nil && !p.wasRead:
		// An earlier process may have died after it released the binding, and before the Role.
		// Nothing names that Role now, but it usually has the binding's name.
		p.formerRole = p.opts.Binding
	case p.role != "" && p.role != roleOf(binding):
		p.formerRole = p.role
	}
	p.wasRead = true
	p.role = roleOf(binding)
	if p.formerRole == p.role {
		p.formerRole = ""
	}
	found := snapshot{binding: binding}
	if p.role != "" {
		found.role, found.roleErr = p.findUrgently(ctx, roleKind, p.namespace, p.role)
	}
	switch {
	case p.hasFinalizer(found.role):
		p.heldRole = p.role
	case found.roleErr == nil && p.heldRole == p.role:
		p.heldRole = ""
	}
	return found, nil
}

// lacksAnyFinalizer reports whether either object exists without the finalizer.
func (p *pair) lacksAnyFinalizer(s snapshot) bool {
	return p.lacksFinalizer(s.binding) || p.lacksFinalizer(s.role)
}

// isOfNoUse reports whether keeping the pair could not help the program in a terminating
// namespace: the binding grants nothing, or nothing keeps its Role.
func (p *pair) isOfNoUse(s snapshot) bool {
	roleIsUnprotected := roleOf(s.binding) != "" && s.roleErr == nil && !p.hasFinalizer(s.role)
	return roleIsUnprotected || !hasSubjects(s.binding)
}

// take adds the finalizer to the binding first, because only the binding says which Role to release later.
func (p *pair) take(ctx context.Context, s snapshot) error {
	if s.roleErr != nil {
		return s.roleErr
	}
	stamped, err := p.addFinalizer(ctx, s.binding)
	p.stamped = p.stamped || stamped
	switch {
	case apierrors.IsNotFound(err) && s.lacksRole():
		// A binding that a webhook stamps cannot be edited without its Role. The watch waits for that.
		return nil
	case err != nil:
		return err
	}
	_, err = p.addFinalizer(ctx, s.role)
	if err == nil && s.role != nil {
		p.heldRole = p.role
	}
	return err
}

func (p *pair) readAndRelease(ctx context.Context) error {
	found, err := p.read(ctx, gate.Request{Class: gate.Repair})
	if err != nil {
		return err
	}
	return errors.Join(p.release(ctx, found), p.releaseFormerRole(ctx))
}

// release removes both finalizers. The binding goes last if it can, so that the Role can be found again
// after a crash.
func (p *pair) release(ctx context.Context, s snapshot) error {
	// A Role that the Holder may not read must not hold up a revocation of the binding.
	if s.roleErr != nil && !apierrors.IsForbidden(s.roleErr) {
		return s.roleErr
	}
	bindingFirst, err := p.bindingGoesFirst(ctx, s)
	if err != nil {
		return err
	}
	first, second := s.role, s.binding
	if bindingFirst {
		first, second = second, first
	}
	if err := p.removeFinalizer(ctx, first); err != nil {
		return err
	}
	if err := p.removeFinalizer(ctx, second); err != nil {
		return err
	}
	return p.checkUnread(ctx, p.role, s.roleErr)
}

// checkUnread is called when a release of role is over, with the error of reading it, or nil. It returns an
// error if the Role has been left with the finalizer, as when the Holder has lost its right to Roles. A Role
// that the Holder has never been able to read is taken not to have the finalizer.
func (p *pair) checkUnread(ctx context.Context, role string, readErr error) error {
	if role != p.heldRole {
		return nil
	}
	if readErr != nil && !p.isNamespaceGone(ctx) {
		return fmt.Errorf("the Role %s keeps the finalizer %s until it can be read or its namespace has gone: %w",
			role, p.opts.Finalizer, readErr)
	}
	p.heldRole = ""
	return nil
}

// isNamespaceGone reports whether the namespace is known not to exist. The server refuses a read of Roles
// there just as it does anywhere else.
func (p *pair) isNamespaceGone(ctx context.Context) bool {
	namespace, err := p.findUrgently(ctx, namespaceKind, "", p.namespace)
	return err == nil && namespace == nil
}

// revokeRole releases a Role that is being deleted. The binding keeps its finalizer, unless that could not be
// removed once the Role has gone. An error from the binding does not hold the revocation up, except for a
// conflict, which the next read will resolve.
func (p *pair) revokeRole(ctx context.Context, s snapshot) error {
	bindingFirst, err := p.bindingGoesFirst(ctx, s)
	if bindingFirst {
		err = p.removeFinalizer(ctx, s.binding)
	}
	if apierrors.IsConflict(err) {
		return err
	}
	roleErr := p.removeFinalizer(ctx, s.role)
	return errors.Join(err, roleErr)
}

// bindingGoesFirst reports whether the binding can be released only while its Role exists. The
// server checks an edit for escalation, and so looks the Role up, unless only finalizers change.
// A webhook that stamps each edit changes more than those.
func (p *pair) bindingGoesFirst(ctx context.Context, s snapshot) (bool, error) {
	switch {
	case !p.hasFinalizer(s.binding) || !p.hasFinalizer(s.role):
		return false, nil
	case p.stamped:
		return true, nil
	}
	return p.isStamped(ctx, s.binding)
}

// releaseFormerRole releases a Role that the binding no longer names, and that therefore grants nothing.
func (p *pair) releaseFormerRole(ctx context.Context) error {
	if p.formerRole == "" {
		return nil
	}
	role, readErr := p.findUrgently(ctx, roleKind, p.namespace, p.formerRole)
	if readErr != nil && !apierrors.IsForbidden(readErr) {
		return readErr
	}
	if err := p.removeFinalizer(ctx, role); err != nil {
		return err
	}
	if err := p.checkUnread(ctx, p.formerRole, readErr); err != nil {
		return err
	}
	p.formerRole = ""
	return nil
}
