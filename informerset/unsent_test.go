package informerset_test

import (
	"context"
	"fmt"
	"net/http/httptrace"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A pluginClient waits for its credentials, whatever its context says, before it sends a request.
type pluginClient struct {
	host        string
	credentials <-chan struct{} // nil if it has them
}

func (c pluginClient) send(ctx context.Context) {
	if c.credentials != nil {
		<-c.credentials
	}
	trace := httptrace.ContextClientTrace(ctx)
	trace.GetConn(c.host)
	trace.GotConn(httptrace.GotConnInfo{Reused: true})
}

func (c pluginClient) List(ctx context.Context, _ metav1.ListOptions) (*corev1.PodList, error) {
	c.send(ctx)
	return &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}, nil
}

func (c pluginClient) Watch(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
	c.send(ctx)
	return watch.NewFake(), nil
}

func TestListsThatHangBeforeTheyAreSentGiveUpTheirPlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		credentials := make(chan struct{})
		set := informerset.New(informerset.Options[string]{})
		_, err := informerset.Watch(set, "pods", informerset.Reflector(func(key string) pluginClient {
			if strings.HasPrefix(key, "hung") {
				return pluginClient{key, credentials}
			}
			return pluginClient{host: key}
		}, informerset.FeedOptions[*corev1.Pod]{}))
		assert.NoError(t, err)
		lc, keys := lifecycle.New[string](lifecycle.Options{}), &resolver.Manual[string]{}
		assert.NoError(t, lc.Register("set", set))
		done := make(chan error)
		go func() { done <- lc.Run(t.Context(), keys) }()
		t.Cleanup(func() { assert.NoError(t, <-done) })
		defer close(credentials)
		activeAfter := func(wait time.Duration, key string) {
			t.Helper()
			assert.NoError(t, keys.Add(key))
			time.Sleep(wait)
			status, _ := lc.Status(key)
			assert.Equal(t, lifecycle.Active, status.Phase, key, fmt.Sprint(status.Err))
		}

		activeAfter(time.Second, "first")
		activeAfter(time.Second, "second")
		for i := range 100 {
			assert.NoError(t, keys.Add(fmt.Sprint("hung", i)))
		}
		time.Sleep(30 * time.Second)
		activeAfter(time.Second, "newcomer")
		activeAfter(time.Hour, "first") // its watch has been renewed
	})
}
