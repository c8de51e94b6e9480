package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A stormLeaving limits the ways in which a tenant may leave. The fewer there are, the more the model
// knows about its departures.
type stormLeaving int

const (
	neverLeaves     stormLeaving = iota // It never leaves.
	mayBeDeleted                        // It may be deleted, but never loses its label.
	mayBeUnlabelled                     // It may be deleted, and may lose its label.
)

// A stormTenant changes the namespaces of one name, and is the model of what they should hold.
// Its choice of steps depends only on the seed, and never on what the operator has done.
type stormTenant struct {
	storm   *storm
	name    string
	leaving stormLeaving
	random  stormRandom

	stormNamespace
	writes, creations, unlabellings, deletions int
	// deletedAsTenants are the namespaces that had their label from creation to deletion.
	deletedAsTenants []types.UID
}

// A stormNamespace is the model of one namespace. The zero value is one that has been deleted.
type stormNamespace struct {
	uid                                  types.UID
	isLabelled, wasUnlabelled, isRevoked bool
	// hasNewRights says that the holder may have yet to take the RoleBinding.
	hasNewRights bool
	// sources has the value of each source. No name is used twice.
	sources map[string]string
	// seenMirrors has the UID of each source's mirror, once there has been one.
	seenMirrors map[string]types.UID
}

func newStormTenant(s *storm, name string, leaving stormLeaving) *stormTenant {
	return &stormTenant{storm: s, name: name, leaving: leaving, random: newStormRandom(name)}
}

func (n *stormTenant) exists() bool       { return n.uid != "" }
func (n *stormTenant) mayLoseLabel() bool { return n.leaving == mayBeUnlabelled && n.isLabelled }

// A stormStep is a change to a tenant.
type stormStep struct {
	name string
	do   func(context.Context) error
	// longestPause limits the time until the tenant's next step.
	longestPause time.Duration
}

func (n *stormTenant) possibleSteps() (steps []stormStep) {
	add := func(weight int, isPossible bool, step stormStep) {
		if isPossible {
			steps = append(steps, slices.Repeat([]stormStep{step}, weight)...)
		}
	}
	if !n.exists() {
		return []stormStep{{"create again", n.createAgain, 10 * time.Second}}
	}
	// A long pause may end within the grace period, during the drain, or after the departure.
	const short, long = 4 * time.Second, 20 * time.Second
	mayRevoke := !n.storm.clusterWide && !n.isRevoked
	add(2, true, stormStep{"add a source", n.addSource, short})
	add(3, len(n.sources) > 0, stormStep{"edit a source", n.editSource, short})
	add(2, len(n.sources) > 0, stormStep{"delete a source", n.deleteSource, short})
	add(6, n.mayLoseLabel(), stormStep{"unlabel", n.unlabel, long})
	add(8, !n.isLabelled, stormStep{"label", n.label, short})
	add(1, mayRevoke, stormStep{"empty the binding", n.emptyBinding, short})
	add(1, mayRevoke, stormStep{"delete the binding", n.deleteBinding, short})
	add(6, n.isRevoked, stormStep{"grant", n.grant, short})
	// A terminating namespace accepts no new binding, so without rights its finalizers would stay.
	add(1, n.leaving != neverLeaves && !n.isRevoked, stormStep{"delete the namespace", n.deleteNamespace, long})
	return steps
}

// runRound takes steps until their pauses add up to a round, and then grants what is revoked.
func (n *stormTenant) runRound(ctx context.Context) error {
	end := time.Now().Add(stormRoundLength)
	for left := stormRoundLength; left > 0; {
		steps := n.possibleSteps()
		step := steps[n.random.IntN(len(steps))]
		if err := n.take(ctx, step); err != nil {
			return err
		}
		pause := n.random.between(0, step.longestPause)
		left -= pause
		// A tenant that had to wait for the operator takes its last steps without pauses.
		if err := pauseInStorm(ctx, min(pause, time.Until(end))); err != nil {
			return err
		}
	}
	if n.isRevoked {
		return n.take(ctx, stormStep{name: "grant", do: n.grant})
	}
	return nil
}

// take checks the history first, because the step could excuse what has gone wrong before it.
func (n *stormTenant) take(ctx context.Context, step stormStep) error {
	if err := errors.Join(n.checkMirrorsAreKept(ctx), n.checkDeparturesHaveCauses()); err != nil {
		return about("before the step "+step.name, err)
	}
	if err := step.do(ctx); err != nil {
		return about(step.name, err)
	}
	n.storm.note(n.name, step.name)
	return nil
}

func (n *stormTenant) create(ctx context.Context) error {
	uid, err := n.storm.cluster.CreateNamespace(ctx, n.name, map[string]string{tenantLabel: n.storm.name})
	if err != nil {
		return err
	}
	n.creations++
	n.stormNamespace = stormNamespace{
		uid:          uid,
		isLabelled:   true,
		hasNewRights: true,
		sources:      map[string]string{},
		seenMirrors:  map[string]types.UID{},
	}
	return errors.Join(n.storm.in.grant(ctx, n.name), n.addSource(ctx), n.addSource(ctx))
}

func (n *stormTenant) createAgain(ctx context.Context) error {
	if err := awaitInStorm(ctx, func() error { return n.checkIsGone(ctx) }); err != nil {
		return err
	}
	return n.create(ctx)
}

func (n *stormTenant) deleteNamespace(ctx context.Context) error {
	// New rights work a moment before the holder has taken them. A deletion in between is like a
	// revocation, and strands the finalizers that the operator has just added.
	if n.hasNewRights && !n.storm.clusterWide {
		if err := awaitInStorm(ctx, func() error { return n.checkIsHeldOrHasLeft(ctx) }); err != nil {
			return err
		}
	}
	if !n.wasUnlabelled {
		n.deletedAsTenants = append(n.deletedAsTenants, n.uid)
	}
	n.deletions++
	n.stormNamespace = stormNamespace{}
	return n.storm.cluster.Client.CoreV1().Namespaces().Delete(ctx, n.name, metav1.DeleteOptions{})
}

func (n *stormTenant) label(ctx context.Context) error {
	n.isLabelled = true
	return n.storm.cluster.Label(ctx, n.name, tenantLabel, n.storm.name)
}

func (n *stormTenant) unlabel(ctx context.Context) error {
	n.isLabelled = false
	n.wasUnlabelled = true
	n.unlabellings++
	return n.storm.cluster.Unlabel(ctx, n.name, tenantLabel)
}

func (n *stormTenant) addSource(ctx context.Context) error {
	return n.writeSource(ctx, fmt.Sprint("source-", n.writes))
}

func (n *stormTenant) editSource(ctx context.Context) error {
	return n.writeSource(ctx, n.pickSource())
}

func (n *stormTenant) writeSource(ctx context.Context, name string) error {
	n.writes++
	n.sources[name] = fmt.Sprint("value-", n.writes)
	return n.storm.cluster.Apply(ctx, n.name, fmt.Sprintf(sourceManifest, name, n.sources[name]))
}

func (n *stormTenant) deleteSource(ctx context.Context) error {
	name := n.pickSource()
	delete(n.sources, name)
	return n.storm.cluster.Client.CoreV1().ConfigMaps(n.name).Delete(ctx, name, metav1.DeleteOptions{})
}

func (n *stormTenant) pickSource() string {
	names := slices.Sorted(maps.Keys(n.sources))
	return names[n.random.IntN(len(names))]
}

// emptyBinding revokes the rights at once, even while the operator is down.
func (n *stormTenant) emptyBinding(ctx context.Context) error {
	n.isRevoked = true
	bindings := n.storm.cluster.Client.RbacV1().RoleBindings(n.name)
	_, err := bindings.Patch(ctx, n.storm.in.account, types.MergePatchType, []byte(`{"subjects": null}`),
		metav1.PatchOptions{})
	return err
}

// deleteBinding revokes the rights as soon as the holder lets go of it.
func (n *stormTenant) deleteBinding(ctx context.Context) error {
	n.isRevoked = true
	n.hasNewRights = true
	return n.storm.cluster.Client.RbacV1().RoleBindings(n.name).Delete(ctx, n.storm.in.account, metav1.DeleteOptions{})
}

// grant waits for a deletion to finish, which would otherwise take the new rights with it.
func (n *stormTenant) grant(ctx context.Context) error {
	if err := awaitInStorm(ctx, func() error { return n.checkRevocationIsOver(ctx) }); err != nil {
		return err
	}
	n.isRevoked = false
	return n.storm.in.grant(ctx, n.name)
}
