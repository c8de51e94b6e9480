package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
	"github.com/tenure/tenure/resolver/shard"
)

// Options say which namespaces are tenants, and what happens when one leaves. Set either
// Selector or Source. All else is optional.
type Options struct {
	// Selector is a label selector for namespaces, in kubectl's syntax.
	Selector string
	// Source names the namespaces some other way, such as a resolver's union.
	Source lifecycle.Source[string]

	// Finalizers are those that the reconcilers put on objects. Before a namespace that has
	// been deselected stops, tenure removes them from its live objects, in every kind that is
	// cached there. Objects that are being deleted are left to the reconcilers. Set Records too,
	// or no drain outlasts a restart or a change of leader, or begins while the process is down.
	Finalizers []string
	// Records keep a ConfigMap for each tenant, so that a departure is finished even if the
	// process was down, and a restart knows which tenants have been served.
	Records Records
	// Departed is called at least once for each tenant that has left, after it has stopped, and
	// is retried until it succeeds. Ask lifecycle.Gone(ctx) before destroying anything.
	// [ClientOf] gives it a client.
	Departed func(ctx context.Context, d offboard.Departure[string]) error
	// GracePeriod and DrainTimeout are those of offboard.Options, and default to 10 seconds and
	// an hour.
	GracePeriod, DrainTimeout time.Duration
	// Rights keep the operator's RoleBinding in a namespace that is being deleted. Set Binding
	// and Finalizer. Finished defaults to a wait for Finalizers.
	Rights rights.Options

	// Shards split the tenants between replicas. Leave the manager's leader election off.
	Shards shard.Options

	// ClusterWide serves the tenants from one watch on the whole cluster for each
	// kind. That needs a ClusterRole, but a tenant then costs no watch. The objects of
	// other namespaces are dropped as they arrive.
	ClusterWide bool
	// ClusterWideKinds does the same for only these kinds.
	ClusterWideKinds []client.Object
	// Compact keeps objects encoded, which about halves their memory. A read decodes in place of
	// its copy, and gets the same object. It applies to kinds that have protobuf, to metadata
	// and to unstructured objects, but not where cache.Options disable that copy. An object
	// stays whole if a Transform has given it what the encoding would lose, such as an empty slice.
	Compact bool
	// MaxBytesPerKey bounds the memory of one tenant's cached objects, as in informerset.Options.
	// A tenant that outgrows it fails with an informerset.TooLargeError. Pinned namespaces and
	// cluster-scoped kinds have no limit. The default is 1 GiB, or a third of the container's
	// memory limit if that is less. A negative value means no limit.
	MaxBytesPerKey int64
	// OptionalKinds may be absent, be installed later, or go. The manager starts
	// without them, and reads give [ErrKindAbsent] meanwhile. Their handlers receive
	// events within about ten seconds of an installation. A 403 or an outage is not absence.
	OptionalKinds []client.Object

	// ShowTenants puts the tenants' names and errors on the status page even if the metrics
	// server has no FilterProvider, and so lets anyone read them.
	ShowTenants bool
	// Before starts in each namespace before the cache does, and stops after it.
	Before lifecycle.Subscriber[string]
	// Lifecycle's Logger defaults to controller-runtime's.
	Lifecycle lifecycle.Options
}

// Records say where the tenants are recorded. The zero value keeps no records.
type Records struct {
	// Namespace is the operator's own. It needs the rights to get, list, watch, create, update
	// and delete ConfigMaps there.
	Namespace string
	// Name tells this operator's records from others', and must be a DNS label.
	Name string
}

// KindsOf returns a list of kinds for [Options], as in KindsOf(&corev1.Secret{}).
func KindsOf(objects ...client.Object) []client.Object { return objects }

// offboards reports whether the Options need an offboard source.
func (o *Options) offboards() bool {
	return len(o.Finalizers) > 0 || o.Records != Records{} || o.Departed != nil
}

// holdsRights reports whether the Options need a rights.Holder.
func (o *Options) holdsRights() bool {
	return o.Rights.Binding != "" || o.Rights.Finalizer != "" || o.Rights.Finished != nil
}

func (o *Options) validate() error {
	selector, err := resolver.ParseSelector(o.Selector)
	hasOffboardTimes := o.GracePeriod != 0 || o.DrainTimeout != 0
	switch {
	case err != nil:
		return err
	case selector.Empty() == (o.Source == nil):
		return errors.New("set either Options.Selector or Options.Source")
	case slices.Contains(slices.Concat(o.ClusterWideKinds, o.OptionalKinds), nil):
		return errors.New("Options.ClusterWideKinds or OptionalKinds holds a nil")
	case o.GracePeriod < 0 || o.DrainTimeout < 0:
		return errors.New("Options.GracePeriod or DrainTimeout is negative")
	case hasOffboardTimes && !o.offboards():
		return errors.New("Options.GracePeriod and DrainTimeout need Options.Finalizers, Records or Departed")
	case o.holdsRights() && o.Rights.Finished == nil && len(o.Finalizers) == 0:
		return errors.New("Options.Rights needs Options.Finalizers, to know when a namespace is finished with")
	case o.holdsRights() && slices.Contains(o.Finalizers, o.Rights.Finalizer):
		return errors.New("Options.Rights.Finalizer must not be one of Options.Finalizers")
	}
	for _, name := range o.Finalizers {
		err = errors.Join(err, invalid("Options.Finalizers", name, finalizerProblems(name)))
	}
	if o.Records != (Records{}) {
		err = errors.Join(err,
			invalid("Options.Records.Namespace", o.Records.Namespace, validation.IsDNS1123Label(o.Records.Namespace)),
			invalid("Options.Records.Name", o.Records.Name, validation.IsDNS1123Label(o.Records.Name)))
	}
	return err
}

// finalizerProblems says what is wrong with a finalizer's name. It accepts all that a custom resource
// may have, which includes a name such as "things.example.com/v1/cleanup". It refuses what shows that
// a list of names was not split or trimmed.
func finalizerProblems(name string) []string {
	isInvalid := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`,;"'`, r) }
	if name == "" || strings.ContainsFunc(name, isInvalid) {
		return []string{`must be one name, such as "example.com/thing"`}
	}
	return nil
}

// invalid returns the error for an option whose value has problems, or nil if it has none.
func invalid(option, value string, problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("%s %q: %s", option, value, strings.Join(problems, "; "))
}
