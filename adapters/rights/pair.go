package rights

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/internal/gate"
)

// A pair takes and releases the binding and the Role of one namespace, in an order that leaves
// neither stranded. It is not safe for concurrent use.
type pair struct {
	*Holder
	namespace string

	wasRead    bool
	role       string // the one that the binding named when it was last read
	formerRole string // one that the binding no longer names, and that may still be held
	stamped    bool   // a webhook has been seen to add to an edit of the binding
}

// A snapshot is what one read has found.
type snapshot struct {
	binding, role object
	// roleErr is kept apart, because some decisions must not wait for the Role.
	roleErr error
}

func (s snapshot) isGoing() bool { return isGoing(s.binding) || isGoing(s.role) }

func (s snapshot) lacksRole() bool {
	return roleOf(s.binding) != "" && s.role == nil && s.roleErr == nil
}

// read begins each piece of work, and blocks until it is that work's turn at the server's gate.
func (p *pair) read(ctx context.Context, turn gate.Request) (snapshot, error) {
	binding, err := p.find(ctx, turn, bindingKind, p.namespace, p.opts.Binding)
	if err != nil {
		return snapshot{}, err
	}
	switch {
	case binding == nil && !p.wasRead:
		// An earlier process may have died between the binding and the Role. Nothing names
		// that Role now, but it usually has the binding's name.
		p.formerRole = p.opts.Binding
	case p.role != "" && p.role != roleOf(binding):
		p.formerRole = p.role
	}
	p.wasRead, p.role = true, roleOf(binding)
	if p.formerRole == p.role {
		p.formerRole = ""
	}
	found := snapshot{binding: binding}
	if p.role != "" {
		found.role, found.roleErr = p.findNext(ctx, roleKind, p.namespace, p.role)
	}
	return found, nil
}

// isOfNoUse reports whether keeping the pair could not help the program in a terminating
// namespace: the binding grants nothing, or nothing keeps its Role.
func (p *pair) isOfNoUse(s snapshot) bool {
	roleIsLoose := roleOf(s.binding) != "" && s.roleErr == nil && !p.holds(s.role)
	return roleIsLoose || !hasSubjects(s.binding)
}

// take marks the binding first, because that is what names the Role.
func (p *pair) take(ctx context.Context, s snapshot) error {
	if s.roleErr != nil {
		return s.roleErr
	}
	stamped, err := p.mark(ctx, s.binding, true)
	p.stamped = p.stamped || stamped
	switch {
	case apierrors.IsNotFound(err) && s.lacksRole():
		return nil // A stamped binding cannot be edited until the watch finds its Role.
	case err != nil:
		return err
	}
	_, err = p.mark(ctx, s.role, true)
	return err
}

func (p *pair) readAndRelease(ctx context.Context) error {
	found, err := p.read(ctx, gate.Request{Class: gate.Repair})
	if err != nil {
		return err
	}
	return errors.Join(p.release(ctx, found), p.releaseFormerRole(ctx))
}

// release lets the binding go last if it can, so that the Role can be found again after a crash.
func (p *pair) release(ctx context.Context, s snapshot) error {
	if s.roleErr != nil && !apierrors.IsForbidden(s.roleErr) { // A Role that may not be read was never held.
		return s.roleErr
	}
	first, second := s.role, s.binding
	switch bindingFirst, err := p.bindingGoesFirst(ctx, s); {
	case err != nil:
		return err
	case bindingFirst:
		first, second = second, first
	}
	if _, err := p.mark(ctx, first, false); err != nil {
		return err
	}
	_, err := p.mark(ctx, second, false)
	return err
}

// revokeRole releases the Role, and leaves the binding held unless it could not be released later.
// Trouble with the binding does not hold the revocation up, unless reading it again will end that.
func (p *pair) revokeRole(ctx context.Context, s snapshot) error {
	bindingFirst, err := p.bindingGoesFirst(ctx, s)
	if bindingFirst {
		_, err = p.mark(ctx, s.binding, false)
	}
	if apierrors.IsConflict(err) {
		return err
	}
	_, roleErr := p.mark(ctx, s.role, false)
	return errors.Join(err, roleErr)
}

// bindingGoesFirst reports whether the binding can be released only while its Role exists. The
// server checks an edit for escalation, and so looks the Role up, unless only finalizers change.
// A webhook that stamps each edit changes more than those.
func (p *pair) bindingGoesFirst(ctx context.Context, s snapshot) (bool, error) {
	switch {
	case !p.holds(s.binding) || !p.holds(s.role):
		return false, nil
	case p.stamped:
		return true, nil
	}
	return p.isStamped(ctx, s.binding)
}

// releaseFormerRole lets go of a Role that has outlived its binding, and so grants nothing.
func (p *pair) releaseFormerRole(ctx context.Context) error {
	if p.formerRole == "" {
		return nil
	}
	role, err := p.findNext(ctx, roleKind, p.namespace, p.formerRole)
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	if _, err := p.mark(ctx, role, false); err != nil {
		return err
	}
	p.formerRole = ""
	return nil
}
