package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

// Strict is a client.ListOption. It makes a List over all namespaces fail with
// informerset.ErrNotSynced unless every wanted namespace has synced, and no
// object is missing because a transform refused it. The latter also holds for a
// cluster-scoped kind.
type Strict struct{}

// ApplyToList changes nothing: the cache looks for the option itself.
func (Strict) ApplyToList(*client.ListOptions) {}

// A *Skipped is a client.ListOption through which a List says what it left out.
// Each call in flight needs its own.
type Skipped struct {
	// Namespaces are wanted but had not synced, in no order. Only a List over all
	// namespaces skips any.
	Namespaces []string
}

// ApplyToList changes nothing: the cache looks for the option itself.
func (*Skipped) ApplyToList(*client.ListOptions) {}

func (c *tenantCache) reader(id kindID) (*informer, error) {
	k := c.find(id)
	if k == nil && c.ReaderFailOnMissingInformer {
		return nil, &cache.ErrResourceNotCached{GVK: id.gvk}
	}
	var err error
	if k == nil {
		k, err = c.declare(id, true)
	}
	if err == nil && !c.started.isDone() {
		err = &cache.ErrCacheNotStarted{}
	}
	return k, err
}

func (c *tenantCache) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	id, err := c.identify(out)
	if err != nil {
		return err
	}
	k, err := c.reader(id)
	if err != nil {
		return err
	}
	namespace, name := key.Namespace, key.Name
	if k.clusterScoped {
		namespace = clusterKey
	}
	if strings.Contains(name, "/") {
		name = "" // no object has either name, and the View would split this one
	}
	obj, err := k.view.Get(namespace, name)
	if errors.Is(err, informerset.ErrNotSynced) {
		if err = k.view.Wait(ctx, namespace); err == nil {
			obj, err = k.view.Get(namespace, name)
		}
	}
	if err != nil && apierrors.IsNotFound(err) {
		return apierrors.NewNotFound(schema.GroupResource{Group: id.gvk.Group, Resource: id.gvk.Kind}, key.Name)
	} else if err != nil {
		return err
	}
	get := (&client.GetOptions{}).ApplyOptions(opts)
	from, to := reflect.ValueOf(k.export(obj, get.UnsafeDisableDeepCopy)), reflect.ValueOf(out)
	if from.Type() != to.Type() {
		return fmt.Errorf("the cache holds a %v, but was asked for a %v", from.Type(), to.Type())
	}
	to.Elem().Set(from.Elem())
	return nil
}

// export returns what a reader gets for obj.
func (k *informer) export(obj client.Object, share *bool) runtime.Object {
	if *k.config.UnsafeDisableDeepCopy || ptr.Deref(share, false) {
		return obj
	}
	clone := obj.DeepCopyObject()
	clone.GetObjectKind().SetGroupVersionKind(k.gvk)
	return clone
}

func (c *tenantCache) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	id, err := c.identify(out)
	if err != nil {
		return err
	}
	id.gvk.Kind = strings.TrimSuffix(id.gvk.Kind, "List")
	k, err := c.reader(id)
	if err != nil {
		return err
	}
	q := query{informer: k}
	if q.ApplyOptions(opts); q.Continue != "" {
		return errors.New("continue list option is not supported by the cache")
	}
	if err := q.parseFields(); err != nil {
		return err
	}
	strict := c.tenants.opts.StrictLists || slices.ContainsFunc(opts, isStrict)
	switch {
	case k.clusterScoped:
		if err = q.collect(ctx, clusterKey, true); err == nil && strict {
			err = k.checkWhole()
		}
		if q.Namespace != "" { // none of them is in one
			q.found = nil
		}
	case q.Namespace != "":
		err = q.collect(ctx, q.Namespace, true)
	default:
		err = q.collectAll(ctx, strict)
	}
	for _, opt := range opts {
		if skipped, ok := opt.(*Skipped); ok && skipped != nil {
			skipped.Namespaces = q.skipped
		}
	}
	if err != nil {
		return err
	}
	out.SetContinue("continue-not-supported") // controller-runtime's marker
	return meta.SetList(out, q.found)
}

func isStrict(opt client.ListOption) bool {
	switch opt.(type) {
	case Strict, *Strict:
		return true
	}
	return false
}

// A query is one call of List.
type query struct {
	client.ListOptions
	informer *informer
	fields   []fieldMatch
	found    []runtime.Object
	skipped  []string
}

type fieldMatch struct {
	index, value string
	values       client.IndexerFunc
}

func (q *query) parseFields() error {
	if q.FieldSelector == nil {
		return nil
	}
	required := q.FieldSelector.Requirements()
	inexact := func(r fields.Requirement) bool {
		return r.Operator != selection.Equals && r.Operator != selection.DoubleEquals
	}
	if len(required) == 0 || slices.ContainsFunc(required, inexact) {
		return errors.New("non-exact field matches are not supported by the cache")
	}
	for _, r := range required {
		values, ok := q.informer.indexes.Load(fieldIndex(r.Field))
		if !ok {
			return fmt.Errorf("index with name %s does not exist", fieldIndex(r.Field))
		}
		q.fields = append(q.fields, fieldMatch{fieldIndex(r.Field), r.Value, values.(client.IndexerFunc)})
	}
	return nil
}

// collectAll skips namespaces that have not synced, unless it is strict or that
// would leave nothing but an empty list.
func (q *query) collectAll(ctx context.Context, strict bool) error {
	lc := q.informer.cache.tenants.lifecycle
	synced, namespaces := lc.Health().Synced, lc.Wanted()
	// Once the kind has had its first sync, a namespace that is new or hung holds up
	// only strict readers and its own reconciles.
	own, _ := ctx.Value(namespaceKey{}).(string)
	untilSynced, cancel := q.informer.synced.bound(ctx)
	defer cancel()
	var whySkipped error
	anyRead := false
	for _, namespace := range namespaces {
		limit, wait := untilSynced, !q.informer.HasSynced()
		if strict || namespace == own {
			limit, wait = ctx, true
		}
		switch err := q.collect(limit, namespace, wait); {
		case err == nil:
			anyRead = true
		case errors.Is(err, informerset.ErrNotWatched) && !q.informer.removed.isDone(): // it has just left
		case errors.Is(err, informerset.ErrNotSynced) && !strict && ctx.Err() == nil:
			q.skipped, whySkipped = append(q.skipped, namespace), err
		default:
			return err
		}
	}
	if !synced || !lc.Health().Running {
		return fmt.Errorf("the namespaces are not known: %w", informerset.ErrNotSynced)
	}
	if strict {
		return q.informer.checkWhole()
	}
	if !anyRead {
		return whySkipped
	}
	return nil
}

// checkWhole asks ListAll, which alone knows of objects that a transform has refused.
func (k *informer) checkWhole() error {
	_, err := k.view.ListAll()
	return err
}

func (q *query) collect(ctx context.Context, key string, wait bool) error {
	objs, err := q.candidates(key)
	if wait && errors.Is(err, informerset.ErrNotSynced) {
		if err = q.informer.view.Wait(ctx, key); err == nil {
			objs, err = q.candidates(key)
		}
	}
	if q.found == nil {
		q.found = make([]runtime.Object, 0, len(objs))
	}
	for _, obj := range objs {
		if q.Limit > 0 && int64(len(q.found)) >= q.Limit {
			break
		}
		if q.matches(obj) {
			q.found = append(q.found, q.informer.export(obj, q.UnsafeDisableDeepCopy))
		}
	}
	return err
}

func (q *query) candidates(key string) ([]client.Object, error) {
	if len(q.fields) == 0 {
		return q.informer.view.List(key)
	}
	return q.informer.view.ByIndex(key, q.fields[0].index, q.fields[0].value)
}

func (q *query) matches(obj client.Object) bool {
	for i := 1; i < len(q.fields); i++ {
		if !slices.Contains(q.fields[i].values(obj), q.fields[i].value) {
			return false
		}
	}
	return q.LabelSelector == nil || q.LabelSelector.Matches(labels.Set(obj.GetLabels()))
}
