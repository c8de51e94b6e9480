package controllerruntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

// A query is one call of List.
type query struct {
	client.ListOptions
	informer *informer
	parts    *parts
	fields   []fieldMatch
	found    []runtime.Object
	skipped  []string
}

type fieldMatch struct {
	index, value string
	values       client.IndexerFunc
}

func (q *query) parse() error {
	if q.Continue != "" {
		return errors.New("continue list option is not supported by the cache")
	}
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
	namespaces, known := slices.Collect(maps.Keys(q.parts.pinned)), true
	if q.parts.tenants != nil {
		var tenants []string
		tenants, known = q.informer.cache.namespaces()
		for _, namespace := range tenants {
			if q.parts.pinned[namespace] == nil {
				namespaces = append(namespaces, namespace)
			}
		}
	}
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
	if q.parts.tenants != nil && known && q.informer.cache.left.Load() == nil {
		known = q.informer.cache.tenants.lifecycle.Health().Running // the source may have failed meanwhile
	}
	if !known {
		return fmt.Errorf("the namespaces are not known: %w", informerset.ErrNotSynced)
	}
	if !strict && !anyRead {
		return whySkipped
	}
	for i := 0; strict && i < len(q.parts.all); i++ {
		if err := q.parts.all[i].checkWhole(); err != nil {
			return err
		}
	}
	return nil
}

func (q *query) collect(ctx context.Context, namespace string, wait bool) error {
	part, key := q.parts.locate(namespace)
	if part == nil {
		return q.informer.outOfScope(namespace)
	}
	match := q.firstMatch(part, namespace)
	objs, err := part.list(key, match)
	if err != nil && wait && errors.Is(err, informerset.ErrNotSynced) {
		if err = part.wait(ctx, key); err == nil {
			objs, err = part.list(key, match)
		}
	}
	if q.found == nil {
		q.found = make([]runtime.Object, 0, len(objs))
	}
	for _, obj := range objs {
		if q.isFull() {
			break
		}
		if q.matches(obj, q.fields[min(1, len(q.fields)):]) { // the first has chosen objs
			q.found = append(q.found, q.informer.export(part, obj, q.UnsafeDisableDeepCopy))
		}
	}
	return err
}

// firstMatch returns the index to look in, or nil for all of a key's objects.
func (q *query) firstMatch(in *part, namespace string) *fieldMatch {
	var match *fieldMatch
	if len(q.fields) > 0 {
		match = &q.fields[0]
	}
	if !in.spanning || namespace == "" {
		return match
	}
	match = cmp.Or(match, &fieldMatch{index: namespaceIndex, values: anyObject})
	return &fieldMatch{inNamespace + match.index, namespace + "/" + match.value, qualified(match.values)}
}

func (q *query) isFull() bool { return q.Limit > 0 && int64(len(q.found)) >= q.Limit }

func (q *query) matches(obj client.Object, fields []fieldMatch) bool {
	for _, field := range fields {
		if !slices.Contains(field.values(obj), field.value) {
			return false
		}
	}
	return q.LabelSelector == nil || q.LabelSelector.Matches(labels.Set(obj.GetLabels()))
}
