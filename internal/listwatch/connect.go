package listwatch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/pager"

	"github.com/tenure/tenure/internal/scheduler"
)

// A server that does not know watch-list may take it for a plain watch, and then
// never marks the end of the list.
const watchListSilence = 10 * time.Second

var (
	errNoWatchList = errors.New("the server does not stream lists")
	errTable       = errors.New("the client asks for tables, not objects")
)

// connect returns a watch that goes on from what the Sink holds. Every list is
// consistent, so none goes back in time, whichever server answers it.
func (l *loop[L, I]) connect(ctx context.Context) (watch.Interface, error) {
	turn := l.opts.First
	turn.Failures += l.failures
	if l.version != "" {
		return l.watch(ctx, scheduler.Request{Watch: true, Failures: l.failures}, nil)
	}
	if l.failures == 1 && l.is(healthy) { // an expired watch has done nothing wrong
		turn.Failures = 0
	}
	if l.opts.WatchList {
		turn.Watch = true
		w, err := l.watch(ctx, turn, l.receiveList)
		if err == nil || ctx.Err() != nil || IsDelay(err) || IsExpired(err) || isTooLarge(err) ||
			apierrors.IsTooManyRequests(err) || utilnet.IsConnectionRefused(err) {
			return w, err
		}
		turn.Watch = false
		l.opts.WatchList = !errors.Is(err, errNoWatchList) && !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err)
	}
	if err := l.list(ctx, turn); err != nil {
		return nil, fmt.Errorf("failed to list: %w", err)
	}
	return l.watch(ctx, scheduler.Request{Watch: true, FollowsList: true}, nil)
}

func (l *loop[L, I]) list(ctx context.Context, turn scheduler.Request) error {
	var items []I
	var version string
	var paged func()
	err := l.request(ctx, turn, func(ctx context.Context, r *request) error {
		defer func() {
			if paged != nil {
				paged()
			}
		}()
		// The pager follows continue tokens, and lists whole if one expires. It
		// gets no objects, which it would hold as they came.
		_, _, err := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			if opts.Continue != "" || opts.Limit == 0 {
				if r.nextPage(); paged == nil && l.opts.Paging != nil {
					paged = l.opts.Paging()
				}
			}
			page, err := l.client.List(ctx, l.narrow(opts))
			if err != nil {
				return nil, err
			}
			about, err := meta.ListAccessor(page)
			if err != nil {
				return nil, err
			} else if isTable(page.GetObjectKind().GroupVersionKind()) {
				return nil, errTable
			}
			if opts.Continue == "" {
				items, version = nil, about.GetResourceVersion()
			}
			return &metav1.List{ListMeta: metav1.ListMeta{Continue: about.GetContinue()}}, meta.EachListItemWithAlloc(page, func(obj runtime.Object) error {
				items = append(items, l.sink.Keep(obj))
				return nil
			})
		}).List(ctx, metav1.ListOptions{})
		return err
	})
	if err == nil {
		l.replace(items, version)
	}
	return err
}

func (l *loop[L, I]) replace(items []I, version string) {
	l.version, l.timeouts, l.opts.First = version, 0, scheduler.Request{}
	l.sink.Replace(items)
}

// watch opens a watch. With receive, it begins with the list, which that reads.
func (l *loop[L, I]) watch(
	ctx context.Context, turn scheduler.Request, receive func(context.Context, *request, watch.Interface) ([]I, string, error),
) (opened watch.Interface, err error) {
	var w watch.Interface
	defer func() {
		if opened == nil && w != nil {
			w.Stop()
		}
	}()
	opts := l.watchOptions()
	if receive != nil {
		initial := true
		opts.SendInitialEvents, opts.ResourceVersionMatch = &initial, metav1.ResourceVersionMatchNotOlderThan
	}
	var items []I
	var version string
	err = l.request(ctx, turn, func(ctx context.Context, r *request) error {
		stream, err := l.client.Watch(ctx, opts)
		if reflect.TypeOf(stream) == reflect.TypeOf(watch.NewEmptyWatch()) { // client-go's answer to ten cut connections
			err = errHungUp
		} else if err == nil {
			if w = stream; receive != nil {
				items, version, err = receive(ctx, r, stream)
			}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("failed to watch: %w", err)
	}
	if receive != nil {
		l.replace(items, version)
	}
	return w, nil
}

// receiveList reads a watch-list up to the bookmark that ends its list.
func (l *loop[L, I]) receiveList(ctx context.Context, r *request, w watch.Interface) ([]I, string, error) {
	items := map[types.NamespacedName]I{}
	silence := time.NewTimer(watchListSilence)
	defer silence.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil, "", ctx.Err()
		case <-silence.C:
			return nil, "", errNoWatchList
		case event, open := <-w.ResultChan():
			if !open {
				return nil, "", errHungUp
			}
			obj, err := objectOf(event)
			if err != nil {
				return nil, "", err
			}
			switch name := (types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}); event.Type {
			case watch.Added, watch.Modified:
				items[name] = l.sink.Keep(event.Object)
			case watch.Deleted:
				delete(items, name)
			case watch.Bookmark:
				if obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
					return slices.Collect(maps.Values(items)), obj.GetResourceVersion(), nil
				}
			}
			if event.Type == watch.Added { // the list is still coming
				silence.Reset(watchListSilence)
				r.progress()
			}
		}
	}
}

// isTooLarge reports whether the server's cache is behind. Old servers say so
// only in the message.
func isTooLarge(err error) bool {
	return apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) ||
		apierrors.IsTimeout(err) && strings.Contains(err.Error(), "Too large resource version")
}

func isTable(gvk schema.GroupVersionKind) bool {
	return gvk.Kind == "Table" && gvk.Group == metav1.GroupName
}
