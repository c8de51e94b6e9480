package shard

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// A roster renews this replica's member Lease, and keeps what it has seen of the
// group's. Like leaderelection it trusts only its own clock: a Lease has expired
// when it has gone unchanged for its duration.
type roster struct {
	opts   Options
	leases leaseClient
	own    *coordinationv1.Lease // the member Lease; nil unless the last write succeeded

	// mu lets the terms read seen. Only the replica's goroutine writes it.
	mu   sync.Mutex
	seen map[string]sighting // by the Lease's name; the map is replaced, never changed
}

// A sighting is one Lease as it was last listed, and what its earlier versions have shown.
type sighting struct {
	*coordinationv1.Lease
	since   time.Time // when this version was first seen
	renewed bool      // the Lease has been seen to change
	expired bool      // this version had outlasted its duration when the last list began
}

func holderOf(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

func (s sighting) isHeld() bool       { return !s.expired && holderOf(s.Lease) != "" }
func (s sighting) isLiveMember() bool { return s.Labels[labelRole] == roleMember && s.isHeld() }
func (s sighting) isLeaving() bool    { return s.Annotations[annotationLeaving] != "" }

// takesShare reports whether s is the member Lease of a live replica that is not leaving.
func (s sighting) takesShare() bool { return s.isLiveMember() && !s.isLeaving() }

// renew creates or updates this replica's member Lease. leaving marks it as that of a member that
// takes no share. After a failure, the next call reads the Lease first.
func (r *roster) renew(ctx context.Context, leaving bool) (err error) {
	lease := r.own
	r.own = nil
	exists := true
	if lease == nil {
		lease, err = r.leases.Get(ctx, r.opts.memberLease(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: r.opts.memberLease()}}
			exists = false
		} else if err != nil {
			return err
		}
	}
	r.opts.stamp(&lease.ObjectMeta, roleMember)
	delete(lease.Annotations, annotationLeaving)
	if leaving {
		lease.Annotations[annotationLeaving] = "true"
	}
	lease.Spec = coordinationv1.LeaseSpec{
		HolderIdentity:       &r.opts.Replica,
		LeaseDurationSeconds: ptr.To(int32(r.opts.LeaseDuration.Seconds())),
		RenewTime:            ptr.To(metav1.NowMicro()),
	}
	if exists {
		lease, err = r.leases.Update(ctx, lease, metav1.UpdateOptions{})
	} else {
		lease, err = r.leases.Create(ctx, lease, metav1.CreateOptions{})
	}
	if err == nil {
		r.own = lease
	}
	return err
}

// list returns the group's Leases by name, and deletes those of members that have died.
func (r *roster) list(ctx context.Context) (map[string]sighting, error) {
	asked := time.Now()
	list, err := r.leases.List(ctx, metav1.ListOptions{LabelSelector: labelGroup + "=" + r.opts.Name})
	if err != nil {
		return nil, err
	}
	seen := make(map[string]sighting, len(list.Items))
	for i := range list.Items {
		lease := &list.Items[i]
		before, known := r.seen[lease.Name]
		s := sighting{Lease: lease, since: time.Now(), renewed: known}
		if known && before.ResourceVersion == lease.ResourceVersion {
			s.since = before.since
			s.renewed = before.renewed
		}
		duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
		s.expired = asked.Sub(s.since) > duration
		seen[lease.Name] = s
		if s.expired && lease.Labels[labelRole] == roleMember {
			// A failure does no harm: this only tidies up, and every replica tries it.
			_ = r.leases.Delete(ctx, lease.Name, *metav1.NewRVDeletionPrecondition(lease.ResourceVersion))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = seen
	return seen, nil
}

// hasExpired reports whether this very version of a Lease was seen to expire.
func (r *roster) hasExpired(lease *coordinationv1.Lease) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.seen[lease.Name]
	return s.expired && s.ResourceVersion == lease.ResourceVersion
}

// leave deletes this replica's member Lease. If that fails, the Lease expires.
func (r *roster) leave(ctx context.Context) {
	_ = r.leases.Delete(ctx, r.opts.memberLease(), metav1.DeleteOptions{})
}

// disagreement says why the holder of a Lease cannot share keys with this replica, or returns nil
// if it can.
func (r *roster) disagreement(s sighting) error {
	if theirs := s.Annotations[annotationFormat]; theirs != format {
		return fmt.Errorf("replica %s has Lease format %q, and this one %q", holderOf(s.Lease), theirs, format)
	}
	if theirs := s.Annotations[annotationShards]; theirs != strconv.Itoa(r.opts.Shards) {
		return fmt.Errorf("replica %s has %s shards, and this one %d", holderOf(s.Lease), theirs, r.opts.Shards)
	}
	return nil
}
