package shard

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
)

// A leaseLock is the resourcelock.Interface for one shard. Its elector calls it, and its term does
// once the elector has returned, so it needs no mutex.
type leaseLock struct {
	roster *roster
	name   string      // of the Lease
	lost   func()      // tells the term that the Lease can no longer be trusted
	report func(error) // shows an error in status, or clears it for nil

	lease *coordinationv1.Lease // as it was last read or written
	timer *time.Timer           // calls lost when the last write is too old; nil until the first
}

func (l *leaseLock) Identity() string { return l.roster.opts.Replica }
func (l *leaseLock) Describe() string { return l.roster.opts.Namespace + "/" + l.name }

// RecordEvent writes no Event, which would take further rights.
func (l *leaseLock) RecordEvent(string) {}

// Get reads the Lease. It calls lost if this replica has held the Lease, and no longer does.
func (l *leaseLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	// An elector that is still campaigning sets no deadline of its own.
	request, cancel := context.WithTimeout(ctx, l.roster.opts.requestTimeout())
	defer cancel()
	lease, err := l.roster.leases.Get(request, l.name, metav1.GetOptions{})
	if err != nil {
		l.reportOutcome(ctx, err)
		return nil, nil, err
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	isOurs := record.HolderIdentity == l.Identity()
	wasOurs := l.timer != nil
	if wasOurs && !isOurs {
		l.lost()
		return nil, nil, errors.New("the Lease has another holder")
	}
	l.lease = lease
	if record.HolderIdentity != "" && !isOurs {
		// While another replica holds the Lease, no write follows that would clear an earlier error.
		l.report(nil)
	}
	// A new elector would wait for a whole LeaseDuration, although the roster has seen that pass.
	if l.roster.hasExpired(lease) {
		record.HolderIdentity = ""
	}
	// The record's own JSON counts whole seconds, and would hide a renewal within one.
	raw, err := json.Marshal(lease.Spec)
	return record, raw, err
}

func (l *leaseLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: l.name}}
	return l.write(ctx, lease, record, true)
}

func (l *leaseLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if l.lease == nil {
		return errors.New("the Lease has not been read")
	}
	return l.write(ctx, l.lease.DeepCopy(), record, false)
}

// write creates or updates the Lease, and sets the timer that ends the trust in it. That trust is
// counted from when the request was sent. The elector counts from the answer, and a slow answer
// would let it lead past the expiry that others see.
func (l *leaseLock) write(
	ctx context.Context, lease *coordinationv1.Lease, record resourcelock.LeaderElectionRecord, create bool,
) (err error) {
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
	l.reportOutcome(ctx, err)
	if err != nil {
		return err
	}
	l.stopTimer()
	l.lease = lease
	l.timer = time.AfterFunc(time.Until(trustUntil), l.lost)
	return nil
}

// reportOutcome shows a request's error in status, or clears that for nil. It leaves the status as
// it is if the election was cancelled, or if the error is one that any election brings.
func (l *leaseLock) reportOutcome(ctx context.Context, err error) {
	isExpected := apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
	if !isExpected && !errors.Is(ctx.Err(), context.Canceled) {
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
	// A renewal that was cancelled may still land, and cause a conflict. The retries do not pause,
	// and have no limit but ctx: once that has ended, Get fails.
	_ = retry.RetryOnConflict(wait.Backoff{Steps: math.MaxInt}, func() error {
		lease, err := l.roster.leases.Get(ctx, l.name, metav1.GetOptions{})
		if err != nil || holderOf(lease) != l.Identity() {
			return nil
		}
		lease.Spec.HolderIdentity = nil
		_, err = l.roster.leases.Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
}
