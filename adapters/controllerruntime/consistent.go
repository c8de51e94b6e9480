package controllerruntime

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
)

// These fields of controller-runtime's client options are found by reflection, because v0.24 lacks
// them.
const (
	enableField  = "EnableReadYourWritesConsistency"
	disableField = "DisableReadYourWritesConsistency"
)

// NewClient is client.New for a client that reads from one of these Tenants' caches. You need it only
// for a client that [Tenants.NewManager] does not make.
//
// With opts.Cache.EnableReadYourWritesConsistency, a read waits until the cache has seen the writes
// that have returned to such a client, and that concern the objects which it reads. A write outside
// the watched namespaces or selectors holds up nothing. Ten seconds after a write that the cache
// has not seen, those reads fail with informerset.ErrNotSynced instead. As in controller-runtime,
// DisableReadYourWritesConsistency exempts a call, and DeleteAllOf is refused.
func (t *Tenants) NewClient(config *rest.Config, opts client.Options) (client.Client, error) {
	return t.consistent(nil)(config, opts)
}

// consistent wraps newClient, or client.New if that is nil, so that its clients have our
// read-your-writes consistency in place of controller-runtime's. That one cannot work here: it keeps
// one resource version for all namespaces, and waits for events from those that are not watched.
func (t *Tenants) consistent(newClient client.NewClientFunc) client.NewClientFunc {
	if newClient == nil {
		newClient = client.New
	}
	return func(config *rest.Config, opts client.Options) (client.Client, error) {
		if opts.Cache == nil || opts.Cache.Reader == nil {
			return newClient(config, opts)
		}
		cacheOpts := *opts.Cache
		enabled := reflect.ValueOf(&cacheOpts).Elem().FieldByName(enableField)
		if !enabled.IsValid() || enabled.IsNil() || !enabled.Elem().Bool() {
			return newClient(config, opts)
		}
		enabled.SetZero()
		cacheOpts.Reader = consistentReader{cache: cacheOpts.Reader, group: t.group}
		opts.Cache = &cacheOpts
		c, err := newClient(config, opts)
		if err != nil || ptr.Deref(opts.DryRun, false) {
			return c, err
		}
		return trackingClient{Client: c, group: t.group}, nil
	}
}

// isConsistencyDisabled reports whether the options of one call, such as client.GetOptions, exempt it
// from read-your-writes consistency.
func isConsistencyDisabled[O any](opts *O) bool {
	disabled := reflect.ValueOf(opts).Elem().FieldByName(disableField)
	return disabled.IsValid() && disabled.Bool()
}

// A consistentReader is a cache whose reads wait for the writes that a trackingClient has made.
type consistentReader struct {
	cache client.Reader
	group *caches.Group
}

// caches returns the caches whose pending writes a read must wait for. If the user has wrapped the
// cache, there is no telling which one it is, so that is all of them.
func (r consistentReader) caches() []*caches.Cache {
	if c, ok := r.cache.(*tenantCache); ok {
		return []*caches.Cache{c.Cache}
	}
	return r.group.Caches()
}

func (r consistentReader) Get(
	ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption,
) error {
	read := caches.Read{Of: out, Key: key, Do: func() error { return r.cache.Get(ctx, key, out, opts...) }}
	isDisabled := len(opts) > 0 && isConsistencyDisabled((&client.GetOptions{}).ApplyOptions(opts))
	// An empty name matches no object, but ReadAfterWrites would take it for a List.
	if key.Name == "" || isDisabled {
		return read.Do()
	}
	return caches.ReadAfterWrites(ctx, r.caches(), read)
}

// List waits for the pending writes, and then lists. If a namespace's cache is behind for too long, a
// caller that accepts a partial result gets what the cache has, and any other gets an error.
func (r consistentReader) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	l := &listing{isInMapFunction: isInMapFunction}
	options := l.parse(opts)
	read := caches.Read{
		Of:  out,
		Key: client.ObjectKey{Namespace: options.Namespace},
		Do:  func() error { return r.cache.List(ctx, out, opts...) },
	}
	if len(opts) > 0 && isConsistencyDisabled(&options) {
		return read.Do()
	}
	var behind []string
	read.AcceptsStale = func(namespace string) bool {
		behind = append(behind, namespace)
		return options.Namespace == "" && namespace != "" && l.acceptsPartial()
	}
	err := caches.ReadAfterWrites(ctx, r.caches(), read)
	if err == nil && l.skipped != nil {
		l.skipped.Namespaces = append(l.skipped.Namespaces, behind...)
		slices.Sort(l.skipped.Namespaces)
		l.skipped.Namespaces = slices.Compact(l.skipped.Namespaces)
	}
	if options.Namespace == "" && errors.Is(err, caches.ErrBehind) {
		reconcileCallFrom(ctx).fail(err)
	}
	return err
}
