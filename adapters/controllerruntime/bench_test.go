package controllerruntime_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/resolver"
)

// A crowdServer is a stubServer that also answers for all of its namespaces at once.
type crowdServer []string

func (s crowdServer) RoundTrip(req *http.Request) (*http.Response, error) {
	query := req.URL.Query()
	if strings.Contains(req.URL.Path, "/namespaces/") || query.Has("watch") && !query.Has("sendInitialEvents") {
		return stubServer{}.RoundTrip(req)
	}
	var items []string
	for _, namespace := range s {
		items = append(items, fmt.Sprintf(`{"metadata":{"namespace":%q,"name":"settings","uid":"1","resourceVersion":"1"}}`, namespace))
	}
	code, body := http.StatusOK, `{"apiVersion":"v1","kind":"ConfigMapList","metadata":{"resourceVersion":"1"},"items":[`+strings.Join(items, ",")+`]}`
	if query.Has("watch") {
		code, body = http.StatusBadRequest, failure("BadRequest", http.StatusBadRequest)
	}
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

// BenchmarkIndexedList finds one object among all namespaces, as a map function does. The tests of
// this package run on one processor, so its time includes the garbage collector's.
func BenchmarkIndexedList(b *testing.B) {
	for _, n := range []int{2_000, 20_000} {
		var namespaces []string
		for i := range n {
			namespaces = append(namespaces, fmt.Sprint("tenant-", i))
		}
		tenure := func(opts controllerruntime.Options) cache.NewCacheFunc {
			opts.Source = resolver.Static(namespaces...)
			opts.Lifecycle.Logger = slog.New(slog.DiscardHandler)
			return func(config *rest.Config, cacheOpts cache.Options) (cache.Cache, error) {
				tenants, err := controllerruntime.New(opts)
				if err != nil {
					return nil, err
				}
				return tenants.NewCache(config, cacheOpts)
			}
		}
		b.Run(fmt.Sprint(n, "/controller-runtime"), func(b *testing.B) { benchIndexedList(b, namespaces, cache.New) })
		b.Run(fmt.Sprint(n, "/Roles"), func(b *testing.B) { benchIndexedList(b, namespaces, tenure(controllerruntime.Options{})) })
		b.Run(fmt.Sprint(n, "/ClusterWide"), func(b *testing.B) {
			benchIndexedList(b, namespaces, tenure(controllerruntime.Options{ClusterWide: true}))
		})
	}
}

func benchIndexedList(b *testing.B, namespaces []string, newCache cache.NewCacheFunc) {
	c, err := newCache(&rest.Config{Host: "stub.invalid", Transport: crowdServer(namespaces), QPS: -1}, cache.Options{Mapper: stubMapper()})
	if err != nil {
		b.Fatal(err)
	}
	if err := c.IndexField(b.Context(), &corev1.ConfigMap{}, "home", byNamespace); err != nil {
		b.Fatal(err)
	}
	ctx, stop := context.WithCancel(b.Context())
	done := make(chan error)
	go func() { done <- c.Start(ctx) }()
	defer func() {
		stop()
		<-done
	}()
	c.WaitForCacheSync(ctx)
	find := func(i int) {
		var list corev1.ConfigMapList
		if err := c.List(ctx, &list, client.MatchingFields{"home": namespaces[i%len(namespaces)]}); err != nil || len(list.Items) != 1 {
			b.Fatalf("found %d objects: %v", len(list.Items), err)
		}
	}
	find(0) // the first call builds the index
	for i := 0; b.Loop(); i++ {
		find(i)
	}
}
