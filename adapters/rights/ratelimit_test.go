package rights_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A pipeServer has a binding and a Role in every namespace, and watches that stay silent. It
// speaks HTTP/2 in memory, so that a real client's rate limiter and traces take part.
type pipeServer struct {
	accepted chan net.Conn
	closed   <-chan struct{}
	requests atomic.Int64 // other than watches
	held     sync.Map     // by the path of the object's list
}

func (s *pipeServer) Addr() net.Addr { return &net.TCPAddr{} }
func (s *pipeServer) Close() error   { return nil }

func (s *pipeServer) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *pipeServer) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case s.accepted <- server:
		return client, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *pipeServer) ServeHTTP(out http.ResponseWriter, req *http.Request) {
	out.Header().Set("Content-Type", "application/json")
	if req.URL.Query().Has("watch") {
		_ = http.NewResponseController(out).Flush()
		<-req.Context().Done()
		return
	}
	s.requests.Add(1)
	path := strings.TrimSuffix(req.URL.Path, "/app")
	if req.Method == http.MethodPatch {
		s.held.Store(path, true)
		_ = json.NewEncoder(out).Encode(s.objectsAt(path)[0])
		return
	}
	list := rbacv1.RoleBindingList{TypeMeta: metav1.TypeMeta{Kind: "List"}, Items: s.objectsAt(path)}
	list.ResourceVersion = "1"
	_ = json.NewEncoder(out).Encode(list)
}

// objectsAt gives a Role the form of a binding, because only its kind and metadata are read.
func (s *pipeServer) objectsAt(path string) []rbacv1.RoleBinding {
	_, rest, isNamespaced := strings.Cut(path, "/namespaces/")
	if !isNamespaced {
		return nil
	}
	namespace, resource, _ := strings.Cut(rest, "/")
	obj := rbacv1.RoleBinding{RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "app"}, Subjects: []rbacv1.Subject{{Name: "app"}}}
	obj.APIVersion, obj.Kind = rbacv1.SchemeGroupVersion.String(), "RoleBinding"
	if resource == "roles" {
		obj.Kind = "Role"
	}
	obj.Namespace, obj.Name = namespace, "app"
	if _, isHeld := s.held.Load(path); isHeld {
		obj.Finalizers = []string{finalizer}
	}
	return []rbacv1.RoleBinding{obj}
}

func servePipes(t *testing.T) (*pipeServer, *rest.Config) {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	s := &pipeServer{accepted: make(chan net.Conn), closed: t.Context().Done()}
	server := &http.Server{Handler: s, Protocols: &protocols} //nolint:gosec // in memory
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(s) })
	t.Cleanup(func() {
		serving.Wait()
		assert.NoError(t, server.Close())
	})
	return s, &rest.Config{
		Host:      "http://memory.invalid",
		Transport: &http.Transport{DialContext: s.dial, Protocols: &protocols},
	}
}

func TestThreeHundredTenantsAreAllHeldAtFiveRequestsASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 300
		server, config := servePipes(t)
		config.QPS = 5
		client, err := dynamic.NewForConfig(config)
		assert.NoError(t, err)
		lc := withHolder(t, client, lifecycle.Options{})
		began := time.Now()
		start(t, lc, tenants(n))

		assert.NoError(t, lc.WaitReady(t.Context()))
		t.Log("all had started after", time.Since(began))
		time.Sleep(time.Until(began.Add(7 * time.Minute)))
		expectAllActive(t, lc)
		held := 0
		for range server.held.Range {
			held++
		}
		assert.Equal(t, 2*n, held)
		assert.Equal(t, nil, lc.Health().SourceErr)
		// Each object costs a read, a patch and the list of its watch. Each cluster-wide watch has one list.
		assert.Equal(t, 6*n+2, server.requests.Load())
	})
}

// A quietServer has no RoleBindings, and watches that stay silent. As a transport it fires no trace.
type quietServer struct{}

func (quietServer) RoundTrip(req *http.Request) (*http.Response, error) {
	body := io.NopCloser(strings.NewReader(`{"kind":"RoleBindingList","metadata":{"resourceVersion":"1"}}`))
	if req.URL.Query().Has("watch") {
		body, _ = io.Pipe()
	}
	return &http.Response{
		StatusCode: http.StatusOK,
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       body,
	}, nil
}

func TestManyTenantsStartUnderTheDefaultRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 600
		client, err := dynamic.NewForConfig(&rest.Config{Host: "http://memory.invalid", Transport: quietServer{}})
		assert.NoError(t, err)
		lc := withHolder(t, client, lifecycle.Options{StartTimeout: 20 * time.Second})
		start(t, lc, tenants(n))

		const listsPerTenant = 3
		time.Sleep(listsPerTenant * n * time.Second / time.Duration(rest.DefaultQPS))
		expectAllActive(t, lc)
	})
}

func tenants(count int) lifecycle.Source[string] {
	var names []string
	for i := range count {
		names = append(names, fmt.Sprint("tenant-", i))
	}
	return resolver.Static(names...)
}

// expectAllActive checks that every key has started at its first attempt.
func expectAllActive(t *testing.T, lc *lifecycle.Lifecycle[string]) {
	t.Helper()
	for status := range lc.All() {
		assert.Equal(t, 0, status.Failures, status.Key)
		assert.Equal(t, lifecycle.Active, status.Phase, status.Key, fmt.Sprint(status.Err))
	}
}
