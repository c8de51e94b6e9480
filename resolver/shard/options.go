package shard

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/leaderelection"

	"github.com/tenure/tenure/internal/keys"
)

const maxShards = 1024

// Options configure a Source. The first three are required, and must be the same
// in all replicas.
type Options struct {
	// Namespace holds the Leases. The replicas need the rights to get, list,
	// create, update and delete them.
	Namespace string
	// Name is the group of replicas, and begins the Leases' names. It must be a
	// DNS label.
	Name string
	// Shards is from 1 to 1024. Changing it takes stopping all replicas: one
	// whose number differs from the live replicas' refuses to run.
	Shards int

	// Replica names this process in the Leases, and defaults to the host name. A
	// random suffix keeps two processes from ever sharing an identity.
	Replica string

	// LeaseDuration is how long others wait for a silent holder, in whole
	// seconds. The default is 15.
	LeaseDuration time.Duration
	// RenewDeadline is how long a holder keeps trying to renew. The default is
	// 10 seconds.
	RenewDeadline time.Duration
	// RetryPeriod is the time between renewals. The default is 2 seconds.
	// What is left of LeaseDuration after it and RenewDeadline is the time that
	// the keys of a replica that is cut off have to stop.
	RetryPeriod time.Duration
	// HandoverTimeout is how long a shard's keys may take to stop for a
	// handover. Then the replica keeps the Lease, reports the keys that are
	// stuck, and resumes the others until those have stopped. It then tries again
	// with twice the time. The default is 20 seconds.
	HandoverTimeout time.Duration
}

// complete returns o with its defaults and the random suffix of Replica, or says why o is invalid.
func (o Options) complete() (Options, error) {
	o.LeaseDuration = cmp.Or(o.LeaseDuration, 15*time.Second)
	o.RenewDeadline = cmp.Or(o.RenewDeadline, 10*time.Second)
	o.RetryPeriod = cmp.Or(o.RetryPeriod, 2*time.Second)
	o.HandoverTimeout = cmp.Or(o.HandoverTimeout, 20*time.Second)
	if o.Replica == "" {
		host, _ := os.Hostname() // the suffix is enough without it
		o.Replica = cmp.Or(host, "replica")
	}
	o.Replica += "_" + strings.ToLower(rand.Text()[:10])

	if err := keys.Check(o.Namespace); err != nil {
		return o, fmt.Errorf("Options.Namespace: %w", err)
	}
	problems := validation.IsDNS1123Label(o.Name)
	switch {
	case len(problems) > 0:
		return o, fmt.Errorf("Options.Name %q: %s", o.Name, strings.Join(problems, "; "))
	case o.Shards < 1 || o.Shards > maxShards:
		return o, fmt.Errorf("Options.Shards must be from 1 to %d, not %d", maxShards, o.Shards)
	case o.RetryPeriod < 0 || o.HandoverTimeout < 0:
		return o, errors.New("Options.RetryPeriod and HandoverTimeout must not be negative")
	case o.RenewDeadline.Seconds() <= leaderelection.JitterFactor*o.RetryPeriod.Seconds():
		return o, fmt.Errorf(
			"Options.RenewDeadline must be more than %v times RetryPeriod", leaderelection.JitterFactor)
	case o.LeaseDuration%time.Second != 0 || o.LeaseDuration <= o.trustFor():
		return o, errors.New(
			"Options.LeaseDuration must be whole seconds, and more than RenewDeadline plus RetryPeriod")
	}
	return o, nil
}

// trustFor returns how long a replica acts on a renewal, from when its request was sent.
func (o Options) trustFor() time.Duration { return o.RenewDeadline + o.RetryPeriod }

// requestTimeout returns the limit for one request. It leaves time to try again after one that is
// never answered.
func (o Options) requestTimeout() time.Duration { return o.RenewDeadline / 2 }
