package informerset_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/memserver"
)

var (
	errForbidden = apierrors.NewForbidden(corev1.Resource("configmaps"), "", errors.New("no rights"))
	errNoKind    = apierrors.NewNotFound(corev1.Resource("configmaps"), "")
	errRefused   = fmt.Errorf("dial: %w", syscall.ECONNREFUSED)
	errThrottled = apierrors.NewTooManyRequests("slow down", 0)
)

// A request is a list or a watch, as a hook of a server gets it. The hook may answer it, or pass it on with its
// method list or watch, and may change its options first.
type request struct {
	metav1.ListOptions
	ctx  context.Context
	next memserver.Client[*object, *objectList]
}

func (r request) list() (*objectList, error)      { return r.next.List(r.ctx, r.ListOptions) }
func (r request) watch() (watch.Interface, error) { return r.next.Watch(r.ctx, r.ListOptions) }
func (r request) namespace() string               { return r.next.Namespace() }

type (
	listHook  func(request) (*objectList, error)
	watchHook func(request) (watch.Interface, error)
)

// A server is a memserver.Server with one kind, together with the Conn through which a Set reads it. The
// faults are that Conn's. A test that needs an odd answer replaces a hook, before anything makes a request.
type server struct {
	*memserver.Server
	*memserver.Conn
	factoryKey runtime.Object // tells its informers from those of other servers in a factory
	onList     listHook
	onWatch    watchHook

	mu       sync.Mutex
	requests []metav1.ListOptions
	lists    []string // for takeLists
}

func newServer(factoryKey runtime.Object) *server {
	cluster := memserver.New("cluster")
	conn := cluster.Connect()
	conn.EnablePages()
	conn.EnableWatchLists()
	return &server{Server: cluster, Conn: conn, factoryKey: factoryKey, onList: request.list, onWatch: request.watch}
}

// put creates or updates the object "namespace/name".
func (s *server) put(id, value string) { s.Put(newObject(id, value)) }

// putMany creates or updates object-0, object-1 and so on.
func (s *server) putMany(namespace string, n int) {
	for i := range n {
		s.put(fmt.Sprint(namespace, "/object-", i), "1")
	}
}

func (s *server) delete(id string) { s.Remove(newObject(id, "")) }

// interceptLists sets onList, but spares the list of one object with which ClusterWide finds out where to
// begin its watch.
func (s *server) interceptLists(hook listHook) {
	s.onList = func(req request) (*objectList, error) {
		if req.namespace() == metav1.NamespaceAll && req.Limit == 1 {
			return req.list()
		}
		return hook(req)
	}
}

// interceptWatchLists sets onWatch, for watch-lists alone.
func (s *server) interceptWatchLists(hook watchHook) {
	s.onWatch = func(req request) (watch.Interface, error) {
		if req.SendInitialEvents == nil {
			return req.watch()
		}
		return hook(req)
	}
}

// allRequests returns the options of every list and watch so far.
func (s *server) allRequests() []metav1.ListOptions {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// takeLists returns the namespace of each list since the last call, sorted, and with "*" for all namespaces.
// It leaves out later pages, and lists that ask for a single object.
func (s *server) takeLists() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	lists := s.lists
	s.lists = nil
	slices.Sort(lists)
	return lists
}

func (s *server) noteWatch(opts metav1.ListOptions) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, opts)
}

func (s *server) noteList(namespace string, opts metav1.ListOptions) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, opts)
	if opts.Continue == "" && opts.Limit != 1 {
		s.lists = append(s.lists, cmp.Or(namespace, "*"))
	}
}

// A client notes each request in its server, and passes it to that server's hook.
type client struct {
	server    *server
	namespace string
}

func (s *server) client(namespace string) client { return client{server: s, namespace: namespace} }

func (c client) request(ctx context.Context, opts metav1.ListOptions) request {
	return request{ListOptions: opts, ctx: ctx, next: c.server.ConfigMaps(c.namespace)}
}

func (c client) List(ctx context.Context, opts metav1.ListOptions) (*objectList, error) {
	c.server.noteList(c.namespace, opts)
	return c.server.onList(c.request(ctx, opts))
}

func (c client) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	c.server.noteWatch(opts)
	return c.server.onWatch(c.request(ctx, opts))
}
