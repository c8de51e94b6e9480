package controllerruntime_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

// A stallingServer shows a drain one object with a finalizer, and never answers its first patch.
type stallingServer struct {
	*liveServer
	patches atomic.Int32
}

func (s *stallingServer) RoundTrip(req *http.Request) (*http.Response, error) {
	var body string
	switch {
	case req.Method == http.MethodPatch && s.patches.Add(1) == 1:
		<-req.Context().Done()
		return nil, req.Context().Err()
	case req.Method == http.MethodPatch:
		body = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"x"}}`
	case strings.Contains(req.Header.Get("Accept"), "PartialObjectMetadataList"):
		body = `{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadataList","items":[{"metadata":{"name":"x","finalizers":["example.com/x"]}}]}`
	default:
		return s.liveServer.RoundTrip(req)
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func TestARequestThatHangsDoesNotStallADrain(t *testing.T) {
	server := &stallingServer{}
	withOperator(t, func(t *testing.T, o *operator) {
		server.liveServer = o.liveServer
		must(t, o.forConfigMaps().Complete(reconcile.Func(o.record)))
		o.change("ADDED", "a", "x")
		o.start("a")
		o.sink.Remove("a", lifecycle.Deselected)
		time.Sleep(time.Minute)
		status, _ := o.tenants.Lifecycle().Status("a")
		if patches := server.patches.Load(); patches != 2 || status.Phase != lifecycle.Stopped {
			t.Errorf("after %d patches the tenant is %v", patches, status.Phase)
		}
	}, func(opts *controllerruntime.Options, managerOpts *manager.Options) {
		opts.Finalizers = []string{"example.com/x"}
		managerOpts.Cache.HTTPClient = &http.Client{Transport: server}
	})
}
