package controllerruntime_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// A fakeServer is an API server in the form of a transport. It lists and watches ConfigMaps and
// Namespaces, of which it keeps only the metadata, and patches their finalizers. It ignores selectors,
// and forbids Secrets.
//
// A request in a namespace whose name begins with "hung" never gets an answer. One in a namespace that
// begins with "slow" gets it once the channel slow is closed.
type fakeServer struct {
	slow chan struct{}
	// onRequest, if it is set before the first request, is called with each. It may block.
	onRequest func(*http.Request)

	mu        sync.Mutex
	revision  int
	objects   map[collection]map[string]metav1.ObjectMeta // by name
	watches   map[collection][]*watchBody
	history   map[collection][]event // for a watch that begins after a list
	requested map[string]bool        // the namespaces that have had a request
	failing   map[string]int         // the status code that a namespace answers with
}

// A collection is a resource in one namespace. The namespace "" stands for all of them.
type collection struct{ resource, namespace string }

// An event is one change of an object.
type event struct {
	kind watch.EventType
	obj  metav1.ObjectMeta
}

func newFakeServer() *fakeServer {
	return &fakeServer{
		slow:      make(chan struct{}),
		revision:  1,
		objects:   map[collection]map[string]metav1.ObjectMeta{},
		watches:   map[collection][]*watchBody{},
		history:   map[collection][]event{},
		requested: map[string]bool{},
		failing:   map[string]int{},
	}
}

func (s *fakeServer) config() *rest.Config {
	return &rest.Config{Host: "stub.invalid", Transport: s, QPS: -1}
}

// fakeMapper stands in for discovery, which a fakeServer lacks.
func fakeMapper() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range []string{"ConfigMap", "Secret"} {
		mapper.Add(corev1.SchemeGroupVersion.WithKind(kind), meta.RESTScopeNamespace)
	}
	return mapper
}

// managerOptions returns those of a manager on a fakeServer. It opens no port.
func managerOptions() manager.Options {
	return manager.Options{
		Metrics:        metrics.Options{BindAddress: "0"},
		Controller:     config.Controller{SkipNameValidation: new(true)},
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return fakeMapper(), nil },
	}
}

// putConfigMap creates or replaces a ConfigMap.
func (s *fakeServer) putConfigMap(namespace, name string, finalizers ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.put("configmaps", metav1.ObjectMeta{Namespace: namespace, Name: name, Finalizers: finalizers})
}

// putNamespace creates or replaces a Namespace.
func (s *fakeServer) putNamespace(name string, labels map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.put("namespaces", metav1.ObjectMeta{Name: name, Labels: labels})
}

// finalizersOf returns those of a ConfigMap.
func (s *fakeServer) finalizersOf(namespace, name string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[collection{"configmaps", namespace}][name].Finalizers
}

// deleteConfigMap deletes a ConfigMap, but tells the watches only when notify is called.
func (s *fakeServer) deleteConfigMap(namespace, name string) (notify func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := collection{"configmaps", namespace}
	obj := s.objects[c][name]
	delete(s.objects[c], name)
	obj.ResourceVersion = s.nextVersion()
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.broadcast(c, event{watch.Deleted, obj})
	}
}

// expireWatches ends the watches on a namespace's ConfigMaps with a 410.
func (s *fakeServer) expireWatches(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	expired := statusOf(http.StatusGone)
	expired.Reason = metav1.StatusReasonExpired
	for _, w := range s.watches[collection{"configmaps", namespace}] {
		w.send(watch.Error, expired)
	}
}

// fail makes new requests in a namespace fail with a status code, or succeed again for zero.
func (s *fakeServer) fail(namespace string, code int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failing[namespace] = code
}

// openWatches counts those on a namespace's ConfigMaps.
func (s *fakeServer) openWatches(namespace string) (open int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.watches[collection{"configmaps", namespace}] {
		if w.ctx.Err() == nil {
			open++
		}
	}
	return open
}

func (s *fakeServer) RoundTrip(req *http.Request) (*http.Response, error) {
	c, name := parsePath(req.URL.Path)
	if err := s.delay(req, c.namespace); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	kind := kindOf(req, c.resource)
	obj, exists := s.objects[c][name]
	switch {
	case s.failing[c.namespace] == http.StatusForbidden:
		return forbid(c), nil
	case s.failing[c.namespace] != 0:
		return refuse(s.failing[c.namespace]), nil
	case c.resource == "secrets":
		return refuse(http.StatusForbidden), nil
	case req.URL.Query().Has("watch"):
		return respond(http.StatusOK, s.watch(req, c, kind)), nil
	case name == "":
		return respond(http.StatusOK, bodyOf(s.list(c, kind))), nil
	case !exists:
		return refuse(http.StatusNotFound), nil
	case req.Method == http.MethodPatch:
		var patch metav1.PartialObjectMetadata
		if err := json.NewDecoder(req.Body).Decode(&patch); err != nil {
			return nil, err
		}
		obj.Finalizers = patch.Finalizers
		obj = s.put(c.resource, obj)
	}
	return respond(http.StatusOK, bodyOf(metav1.PartialObjectMetadata{TypeMeta: kind, ObjectMeta: obj})), nil
}

// parsePath returns an empty name for a list or a watch.
func parsePath(path string) (c collection, name string) {
	segments := strings.Split(strings.TrimPrefix(path, "/api/v1/"), "/")
	if len(segments) > 2 {
		c.namespace = segments[1]
		segments = segments[2:]
	}
	c.resource = segments[0]
	if len(segments) > 1 {
		name = segments[1]
	}
	return c, name
}

// kindOf returns the kind of the objects that req asks for.
func kindOf(req *http.Request, resource string) metav1.TypeMeta {
	switch {
	case strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadata"):
		return metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}
	case resource == "namespaces":
		return metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}
	}
	return metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}
}

// delay blocks for as long as a request has to wait, and fails if its context ends.
func (s *fakeServer) delay(req *http.Request, namespace string) error {
	s.mu.Lock()
	s.requested[namespace] = true
	s.mu.Unlock()
	if s.onRequest != nil {
		s.onRequest(req)
	}
	ctx := req.Context()
	switch {
	case strings.HasPrefix(namespace, "hung"):
		<-ctx.Done()
	case strings.HasPrefix(namespace, "slow"):
		select {
		case <-s.slow:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// nextVersion returns the resource version of a change. The caller holds s.mu.
func (s *fakeServer) nextVersion() string {
	s.revision++
	return strconv.Itoa(s.revision)
}

// put stores an object, tells the watches, and returns it as it is stored. The caller holds s.mu.
func (s *fakeServer) put(resource string, obj metav1.ObjectMeta) metav1.ObjectMeta {
	c := collection{resource, obj.Namespace}
	if s.objects[c] == nil {
		s.objects[c] = map[string]metav1.ObjectMeta{}
	}
	kind := watch.Added
	if _, exists := s.objects[c][obj.Name]; exists {
		kind = watch.Modified
	}
	obj.UID = types.UID(obj.Name)
	obj.ResourceVersion = s.nextVersion()
	s.objects[c][obj.Name] = obj
	s.broadcast(c, event{kind, obj})
	return obj
}

// broadcast sends an event to the watches on c, and to those on all namespaces. The caller holds s.mu.
func (s *fakeServer) broadcast(c collection, e event) {
	for _, watched := range slices.Compact([]collection{c, {resource: c.resource}}) {
		s.history[watched] = append(s.history[watched], e)
		for _, w := range s.watches[watched] {
			w.send(e.kind, metav1.PartialObjectMetadata{TypeMeta: w.kind, ObjectMeta: e.obj})
		}
	}
}

// list returns the objects of c. The caller holds s.mu.
func (s *fakeServer) list(c collection, kind metav1.TypeMeta) metav1.PartialObjectMetadataList {
	list := metav1.PartialObjectMetadataList{
		TypeMeta: metav1.TypeMeta{APIVersion: kind.APIVersion, Kind: kind.Kind + "List"},
		ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.revision)},
	}
	add := func(byName map[string]metav1.ObjectMeta) {
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			list.Items = append(list.Items, metav1.PartialObjectMetadata{TypeMeta: kind, ObjectMeta: byName[name]})
		}
	}
	if c.namespace != "" {
		add(s.objects[c])
		return list
	}
	for other, byName := range s.objects {
		if other.resource == c.resource {
			add(byName)
		}
	}
	return list
}

// watch opens a watch on c. It begins with the events since the request's resource version, or with
// the initial ones of a watch-list. The caller holds s.mu.
func (s *fakeServer) watch(req *http.Request, c collection, kind metav1.TypeMeta) *watchBody {
	w := &watchBody{kind: kind, hasMore: make(chan struct{}, 1)}
	w.ctx, w.cancel = context.WithCancel(req.Context())
	s.watches[c] = append(s.watches[c], w)
	query := req.URL.Query()
	if !query.Has("sendInitialEvents") {
		since, _ := strconv.Atoi(query.Get("resourceVersion"))
		for _, e := range s.history[c] {
			if revision, _ := strconv.Atoi(e.obj.ResourceVersion); revision > since {
				w.send(e.kind, metav1.PartialObjectMetadata{TypeMeta: kind, ObjectMeta: e.obj})
			}
		}
		return w
	}
	list := s.list(c, kind)
	for _, item := range list.Items {
		w.send(watch.Added, item)
	}
	if query.Has("allowWatchBookmarks") {
		w.send(watch.Bookmark, metav1.PartialObjectMetadata{TypeMeta: kind, ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: list.ResourceVersion,
			Annotations:     map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}})
	}
	return w
}

func statusOf(code int) metav1.Status {
	return metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure,
		Reason:   metav1.StatusReason(strings.ReplaceAll(http.StatusText(code), " ", "")),
		Code:     int32(code), //nolint:gosec // it has three digits
	}
}

func refuse(code int) *http.Response { return respond(code, bodyOf(statusOf(code))) }

// forbid returns a 403 in the words of RBAC.
func forbid(c collection) *http.Response {
	const format = `%s is forbidden: User "operator" cannot list resource %q in API group "" in the namespace %q`
	status := statusOf(http.StatusForbidden)
	status.Message = fmt.Sprintf(format, c.resource, c.resource, c.namespace)
	return respond(http.StatusForbidden, bodyOf(status))
}

func respond(code int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}
}

func bodyOf(value any) io.ReadCloser { return io.NopCloser(bytes.NewReader(encode(value))) }

func encode(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// A watchBody is the body of a watch. Its buffer has no limit, so the server never waits for a reader.
type watchBody struct {
	kind    metav1.TypeMeta
	ctx     context.Context
	cancel  context.CancelFunc
	hasMore chan struct{} // holds a value after each send

	mu     sync.Mutex
	unread bytes.Buffer
}

func (w *watchBody) send(event watch.EventType, obj any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unread.Write(encode(map[string]any{"type": event, "object": obj}))
	select {
	case w.hasMore <- struct{}{}:
	default:
	}
}

// Read blocks until there is an event, or the watch is closed.
func (w *watchBody) Read(buf []byte) (int, error) {
	for {
		w.mu.Lock()
		n, err := w.unread.Read(buf)
		w.mu.Unlock()
		if err == nil {
			return n, nil
		}
		select {
		case <-w.hasMore:
		case <-w.ctx.Done():
			return 0, io.EOF
		}
	}
}

func (w *watchBody) Close() error {
	w.cancel()
	return nil
}
