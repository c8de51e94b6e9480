package caches

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

// A Query is one call of List. Its caller adds the objects of the namespaces that it wants,
// and then calls Into.
type Query struct {
	client.ListOptions
	informer *Informer
	parts    *partSet
	terms    []informerset.Term
	found    []runtime.Object
}

// NewQuery returns a Query for the items of list. It starts the kind's watches if it is new.
func (c *Cache) NewQuery(ctx context.Context, list client.ObjectList, opts client.ListOptions) (*Query, error) {
	id, err := c.identifyItems(list)
	if err != nil {
		return nil, err
	}
	inf, parts, err := c.reader(ctx, id)
	if err != nil {
		return nil, err
	}
	q := &Query{ListOptions: opts, informer: inf, parts: parts}
	return q, q.parse()
}

// parse turns the field selector into index terms. It refuses what controller-runtime's cache does.
func (q *Query) parse() error {
	if q.Continue != "" {
		return errors.New("continue list option is not supported by the cache")
	}
	if q.FieldSelector == nil {
		return nil
	}
	required := q.FieldSelector.Requirements()
	if len(required) == 0 || slices.ContainsFunc(required, isInexact) {
		return errors.New("non-exact field matches are not supported by the cache")
	}
	for _, r := range required {
		term := informerset.Term{Index: fieldIndex(r.Field), Value: r.Value}
		if _, isIndexed := q.informer.indexes.Load(term.Index); !isIndexed {
			return fmt.Errorf("index with name %s does not exist", term.Index)
		}
		q.terms = append(q.terms, term)
	}
	return nil
}

// Kind names the kind of the objects.
func (q *Query) Kind() string { return q.informer.id.gvk.Kind }

// Resource names the kind as RBAC does.
func (q *Query) Resource() string { return q.parts.resource.GroupResource().String() }

// IsClusterScoped reports whether the objects have no namespace.
func (q *Query) IsClusterScoped() bool { return q.parts.clusterScoped }

// FollowsTenants reports whether the kind is watched in each tenant.
func (q *Query) FollowsTenants() bool { return q.parts.tenants != nil }

// Pinned returns where else the kind is watched. The name "" stands for the whole cluster.
func (q *Query) Pinned() []string {
	if q.parts.whole != nil {
		return []string{""}
	}
	return slices.Collect(maps.Keys(q.parts.pinned))
}

// IsPinned reports whether namespace is among those of Pinned.
func (q *Query) IsPinned(namespace string) bool {
	return q.parts.whole != nil || q.parts.pinned[namespace] != nil
}

// Narrow uses the indexes to find the tenants in which Add may find something or fail. hasLeftOut says
// that there are others, which can be read and have no match. ok is false if every tenant must be
// asked.
func (q *Query) Narrow() (tenants []string, hasLeftOut, ok bool) {
	if len(q.terms) == 0 {
		return nil, false, false
	}
	tenants, hasLeftOut, err := q.parts.tenants.view.KeysByIndex(q.terms...)
	// A View that is closed, or about to be, has lost its streams although the tenants are up.
	inf := q.informer
	isClosing := inf.cache.isFrozen.Load() || inf.isRemoved.Load() || inf.parts.Load() != q.parts
	return tenants, hasLeftOut, err == nil && !isClosing
}

// IsNew reports whether the kind has yet to sync or fail in each initial namespace.
func (q *Query) IsNew() bool { return !q.informer.tried.IsDone() }

// WhileNew returns a context that ends when IsNew turns false.
func (q *Query) WhileNew(ctx context.Context) (context.Context, context.CancelFunc) {
	return q.informer.tried.Bound(ctx)
}

// HasLeft reports whether err says that a tenant is no longer this replica's.
func (q *Query) HasLeft(err error) bool {
	return errors.Is(err, informerset.ErrNotWatched) && !q.informer.isRemoved.Load()
}

// Len returns the number of objects so far.
func (q *Query) Len() int { return len(q.found) }

// Add adds the objects of namespace that match. It never waits.
func (q *Query) Add(namespace string) error {
	part, key := q.parts.locate(namespace)
	if part == nil {
		return q.informer.notWatchedHereError(namespace)
	}
	objs, err := part.list(key, namespace, q.terms)
	if err != nil {
		return q.informer.explainReadError(part, namespace, err)
	}
	if q.parts.clusterScoped && namespace != "" {
		// No cluster-scoped object is in a namespace.
		return nil
	}
	if q.found == nil {
		q.found = make([]runtime.Object, 0, len(objs))
	}
	for _, obj := range objs {
		if q.Limit > 0 && int64(len(q.found)) >= q.Limit {
			break
		}
		if q.LabelSelector == nil || q.LabelSelector.Matches(labels.Set(obj.GetLabels())) {
			q.found = append(q.found, q.informer.export(part, obj, q.UnsafeDisableDeepCopy))
		}
	}
	return nil
}

// AwaitAndAdd is Add, but first blocks until the kind has synced or failed in a namespace that
// runs, or ctx ends.
func (q *Query) AwaitAndAdd(ctx context.Context, namespace string) error {
	err := q.Add(namespace)
	if err == nil || !errors.Is(err, informerset.ErrNotSynced) {
		return err
	}
	part, key := q.parts.locate(namespace)
	if err := part.wait(ctx, key); err != nil {
		return q.informer.explainReadError(part, namespace, err)
	}
	return q.Add(namespace)
}

// ReadError returns why a namespace that the kind is watched in cannot be read, or nil if it can.
func (q *Query) ReadError(namespace string) error {
	part, key := q.parts.locate(namespace)
	return part.readError(key)
}

// Check is ReadError, but also fails if a transform has never accepted one of the objects.
func (q *Query) Check(namespace string) error {
	part, key := q.parts.locate(namespace)
	return part.view.Check(key)
}

// Into puts the objects into list.
func (q *Query) Into(list client.ObjectList) error {
	// controller-runtime's cache sets the same token.
	list.SetContinue("continue-not-supported")
	return meta.SetList(list, q.found)
}
