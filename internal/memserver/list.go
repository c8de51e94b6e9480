package memserver

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
)

// A page is a part of a list, in the order of namespaces and names. Its objects are the stored ones.
type page struct {
	objects []Object
	metav1.ListMeta
}

// List is as a typed client's. It is always consistent, and has one page unless the Conn has pages enabled.
func (c Client[T, L]) List(ctx context.Context, opts metav1.ListOptions) (L, error) {
	list := newOf[L]()
	matches, err := c.matcher(opts)
	if err != nil {
		return list, err
	}
	var answer page
	err = c.do(ctx, "list", "", func(t *table) (err error) {
		answer, err = c.conn.readPage(t, matches, opts)
		return err
	})
	if err != nil {
		return list, err
	}

	// tenure compares resource versions only if an answer was traced, as a real transport's is.
	trace := httptrace.ContextClientTrace(ctx)
	if trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	items := make([]runtime.Object, len(answer.objects))
	for i, obj := range answer.objects {
		items[i] = clone(obj)
	}
	list.SetResourceVersion(answer.ResourceVersion)
	list.SetContinue(answer.Continue)
	list.SetRemainingItemCount(answer.RemainingItemCount)
	return list, meta.SetList(list, items)
}

// readPage returns the page that opts ask for, and keeps the rest of the list for its continue token.
// The server's lock is held.
func (c *Conn) readPage(t *table, matches func(Object) bool, opts metav1.ListOptions) (page, error) {
	answer, isKnown := c.unread[opts.Continue]
	if opts.Continue == "" {
		answer.objects = t.matching(matches)
		answer.ResourceVersion = strconv.Itoa(c.server.revision)
	} else if !isKnown {
		return page{}, apierrors.NewBadRequest("the continue token is not valid")
	}

	// As on a real server, a list from the watch cache ignores its limit.
	limit := int(opts.Limit)
	isLimited := c.hasPages && limit > 0 && opts.ResourceVersion != "0"
	if !isLimited || len(answer.objects) <= limit {
		return answer, nil
	}
	rest := page{objects: answer.objects[limit:], ListMeta: answer.ListMeta}
	answer.objects = answer.objects[:limit]
	answer.Continue = fmt.Sprint("page-", len(c.unread))
	c.unread[answer.Continue] = rest

	// A real server counts the rest only if it does not have to filter it.
	if opts.LabelSelector == "" && opts.FieldSelector == "" {
		answer.RemainingItemCount = ptr.To(int64(len(rest.objects)))
	}
	return answer, nil
}

// matcher returns a function that reports whether an object is in the Client's namespace, and matches the
// selectors in opts. It reports false for nil.
func (c Client[T, L]) matcher(opts metav1.ListOptions) (func(Object) bool, error) {
	byLabel, labelErr := labels.Parse(opts.LabelSelector)
	byField, fieldErr := fields.ParseSelector(opts.FieldSelector)
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	namespace := c.namespace
	return func(obj Object) bool {
		if obj == nil {
			return false
		}
		if namespace != metav1.NamespaceAll && obj.GetNamespace() != namespace {
			return false
		}
		if !byField.Empty() && !byField.Matches(fieldsOf(obj)) {
			return false
		}
		return byLabel.Matches(labels.Set(obj.GetLabels()))
	}, nil
}

// fieldsOf returns the fields that a selector can name for any kind.
func fieldsOf(obj Object) fields.Set {
	return fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()}
}
