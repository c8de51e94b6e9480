package shard

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// A leaseLock is the resourcelock.Interface for one shard. Only its elector calls
// it, and then its term.
type leaseLock struct {
	roster *roster
	name   string
	lost   func()
	report func(error)

	lease *coordinationv1.Lease
	timer *time.Timer // nil until the first write; calls lost
}

func (l *leaseLock) Identity() string { return l.roster.opts.Replica }
func (l *leaseLock) Describe() string { return l.roster.opts.Namespace + "/" + l.name }

// RecordEvent writes no Event, which would take further rights.
func (l *leaseLock) RecordEvent(string) {}

func (l *leaseLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	// An elector that is still campaigning sets no deadline of its own.
	request, cancel := context.WithTimeout(ctx, l.roster.opts.requestTimeout())
	defer cancel()
	lease, err := l.roster.leases.Get(request, l.name, metav1.GetOptions{})
	if err != nil {
		l.note(ctx, err)
		return nil, nil, err
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	if record.HolderIdentity != l.Identity() && l.timer != nil {
		l.lost()
		return nil, nil, errors.New("the Lease has another holder")
	}
	l.lease = lease
	if record.HolderIdentity != "" && record.HolderIdentity != l.Identity() {
		l.report(nil) // no write will follow that could
	}
	// A new elector would wait out a whole duration that the roster already has.
	if l.roster.hasExpired(lease) {
		record.HolderIdentity = ""
	}
	// The record's own JSON counts whole seconds, and would hide a renewal within one.
	raw, err := json.Marshal(lease.Spec)
	return record, raw, err
}

func (l *leaseLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: l.name}}, record, true)
}

func (l *leaseLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if l.lease == nil {
		return errors.New("the Lease has not been read")
	}
	return l.write(ctx, l.lease.DeepCopy(), record, false)
}

// write trusts the Lease from when the request was sent. The elector counts from
// the answer, and a slow one would let it lead past the expiry that others see.
func (l *leaseLock) write(ctx context.Context, lease *coordinationv1.Lease, record resourcelock.LeaderElectionRecord, create bool) (err error) {
	opts := l.roster.opts
	opts.stamp(&lease.ObjectMeta, roleShard)
	lease.Spec = resourcelock.LeaderElectionRecordToLeaseSpec(&record)
	trustUntil := time.Now().Add(opts.trustFor())
	request, cancel := context.WithTimeout(ctx, opts.requestTimeout())
	defer cancel()
	if create {
		lease, err = l.roster.leases.Create(request, lease, metav1.CreateOptions{})
	} else {
		lease, err = l.roster.leases.Update(request, lease, metav1.UpdateOptions{})
	}
	l.note(ctx, err)
	if err != nil {
		return err
	}
	l.stopTimer()
	l.lease, l.timer = lease, time.AfterFunc(time.Until(trustUntil), l.lost)
	return nil
}

// note reports all but the errors that an election brings by nature.
func (l *leaseLock) note(ctx context.Context, err error) {
	if !errors.Is(ctx.Err(), context.Canceled) && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		l.report(err)
	}
}

func (l *leaseLock) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
	}
}

// release clears the holder, if that is still this replica. If it cannot, the
// Lease expires.
func (l *leaseLock) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, l.roster.opts.requestTimeout())
	defer cancel()
	// A renewal that was cancelled may still land, and conflict.
	for conflict := true; conflict && ctx.Err() == nil; {
		lease, err := l.roster.leases.Get(ctx, l.name, metav1.GetOptions{})
		if err != nil || holderOf(lease) != l.Identity() {
			return
		}
		lease.Spec.HolderIdentity = nil
		_, err = l.roster.leases.Update(ctx, lease, metav1.UpdateOptions{})
		conflict = apierrors.IsConflict(err)
	}
}
