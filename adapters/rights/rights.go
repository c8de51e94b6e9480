// Package rights keeps a program's RoleBinding in each tenant, and the Role that it
// names, until the program has removed its finalizers there. Without that, deleting a
// namespace can delete the binding first, and the namespace then never goes.
//
// A Holder puts a finalizer on both objects. It removes it when the namespace leaves,
// when a terminating namespace is finished with or the rights are of no use there, and at
// once when either object is deleted in a namespace that is not terminating, because a
// revocation must win. Shutdown and handover remove nothing.
//
// A namespace that left while the process was down is released when its departure ends,
// if package offboard has a record of it. Otherwise it is released once its binding is
// deleted, which the Holder learns from a cluster-wide watch. A second one does the same for
// a Role that has the binding's name.
//
// It needs list, watch and patch on the two objects from a ClusterRole, as rights that
// came through them would end halfway, and list on namespaces.
package rights

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/lifecycle"
)

// Options configure a Holder. All are required.
type Options struct {
	// Binding is the name of the program's RoleBinding in each tenant.
	Binding string
	// Finalizer is the name to put on it, such as "example.com/rights".
	Finalizer string
	// Finished is called for a terminating namespace that this replica serves, and returns
	// nil once none of the program's finalizers is left there. It may block until ctx ends.
	// That happens at a stop, and when the binding or its Role changes, which leads to another call.
	//
	// An error is retried, unless apierrors.IsForbidden is true of it. That says that the
	// rights are of no use, and the Holder releases them for good. So return such an error
	// only when there is nothing else to wait for. A binding without subjects is released
	// without a call.
	Finished func(ctx context.Context, namespace string) error
}

// A Holder is a lifecycle.Subscriber. Register it first, and what needs the rights after it.
type Holder struct {
	preparer
	client dynamic.Interface
	opts   Options

	mu       sync.Mutex
	sweepers map[*lifecycle.Lifecycle[string]]*sweeper
}

// preparer tells the Lifecycle that a key for which only the Holder has started was never served. It is
// embedded under this name, so that it stays out of the API.
type preparer = claims.Preparer[lifecycle.Subscriber[string]]

// New returns a Holder. It does not use client until the Holder's Lifecycle runs.
func New(client dynamic.Interface, opts Options) (*Holder, error) {
	switch {
	case client == nil || opts.Finished == nil:
		return nil, errors.New("rights: the client or Options.Finished is nil")
	case opts.Binding == "" || strings.ContainsAny(opts.Binding, "/% \t\r\n"):
		return nil, fmt.Errorf("rights: Options.Binding %q is not a RoleBinding's name", opts.Binding)
	case !strings.Contains(opts.Finalizer, "/") || len(validation.IsQualifiedName(opts.Finalizer)) > 0:
		return nil, fmt.Errorf("rights: Options.Finalizer %q is not like example.com/rights", opts.Finalizer)
	}
	h := &Holder{client: client, opts: opts, sweepers: map[*lifecycle.Lifecycle[string]]*sweeper{}}
	h.preparer = claims.NewPreparer[lifecycle.Subscriber[string]](h)
	return h, nil
}

// Bind implements lifecycle.Binder. It has the root scope of lc look after the namespaces
// that the Holder is not started for. If a wrapper hides Bind, that begins with the first Start.
func (h *Holder) Bind(lc *lifecycle.Lifecycle[string]) { h.sweeperOf(lc) }

// sweeperOf returns the sweeper of lc. The first call starts that, and the watch for orphans.
func (h *Holder) sweeperOf(lc *lifecycle.Lifecycle[string]) *sweeper {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sweepers[lc] == nil {
		h.sweepers[lc] = startSweeper(h, lc)
		watchOrphans(h, lc)
	}
	return h.sweepers[lc]
}

// Release removes the finalizer in namespace. A Holder does that by itself, so this is for
// tools such as an uninstaller. A Holder that serves namespace puts the finalizer back.
func (h *Holder) Release(ctx context.Context, namespace string) error {
	p := &pair{Holder: h, namespace: namespace}
	return p.readAndRelease(ctx)
}
