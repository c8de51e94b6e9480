package kubeconfig_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const server = `server: "https://east.invalid"`

var east = kubeconfig.Cluster{Namespace: "fleet", Name: "east"}

// file returns a kubeconfig whose cluster and user have the given YAML fields.
func file(cluster, user string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: here
contexts: [{name: here, context: {cluster: east, user: robot}}]
clusters: [{name: east, cluster: {%s}}]
users: [{name: robot, user: {%s}}]
`, cluster, user)
}

func secret(content string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: east.Namespace, Name: east.Name, Labels: map[string]string{"cluster": "true"}},
		Data:       map[string][]byte{"kubeconfig": []byte(content)},
	}
}

// A rig runs a Source on a hub. Its subscriber keeps a journal, and hangs in
// Start if the token is "hang".
type rig struct {
	t      *testing.T
	hub    *memserver.Server
	conn   *memserver.Conn
	source *kubeconfig.Source
	lc     *lifecycle.Lifecycle[kubeconfig.Cluster]

	mu      sync.Mutex
	journal []string
	log     strings.Builder
	config  *rest.Config
	scope   *lifecycle.Scope[kubeconfig.Cluster]
}

func newRig(t *testing.T, opts kubeconfig.Options, initial *corev1.Secret) *rig {
	t.Helper()
	r := &rig{t: t, hub: memserver.New("uid")}
	r.conn = r.hub.Connect()
	r.hub.Put(initial)
	if opts.Format == "" {
		opts.Selector = "cluster=true"
	}
	var err error
	r.source, err = kubeconfig.New(r.conn.Secrets(east.Namespace), opts)
	assert.NoError(t, err)
	r.lc = lifecycle.New[kubeconfig.Cluster](lifecycle.Options{Logger: slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	assert.NoError(t, r.lc.Register("client", r))
	return r
}

func (r *rig) run() *rig {
	ran := make(chan error, 1)
	go func() { ran <- r.lc.Run(r.t.Context(), r.source) }()
	r.t.Cleanup(func() { assert.NoError(r.t, <-ran) })
	synctest.Wait()
	return r
}

func run(t *testing.T, opts kubeconfig.Options, content string) *rig {
	return newRig(t, opts, secret(content)).run()
}

func (r *rig) Start(ctx context.Context, s *lifecycle.Scope[kubeconfig.Cluster]) error {
	config, err := r.source.Config(s)
	if err != nil {
		return err
	}
	if _, err := rest.HTTPClientFor(config); err != nil {
		return err
	}
	r.locked(func() { r.config, r.scope, r.journal = config, s, append(r.journal, "start "+config.BearerToken) })
	s.Defer(func(ctx context.Context) error {
		r.locked(func() {
			r.journal = append(r.journal, fmt.Sprintf("stop %s: %v", config.BearerToken, lifecycle.CauseOf(ctx)))
		})
		return nil
	})
	if config.BearerToken == "hang" {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (r *rig) Write(p []byte) (n int, err error) {
	r.locked(func() { n, err = r.log.Write(p) })
	return n, err
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) update(obj *corev1.Secret) {
	r.hub.Put(obj)
	synctest.Wait()
}

// noted checks what the journal has gained, in order. No time passes.
func (r *rig) noted(want ...string) {
	r.t.Helper()
	synctest.Wait()
	var got []string
	r.locked(func() { got, r.journal = r.journal, nil })
	assert.Equal(r.t, want, got)
}

func (r *rig) status() lifecycle.Status[kubeconfig.Cluster] {
	status, _ := r.lc.Status(east)
	return status
}

func (r *rig) refused(words string) {
	r.t.Helper()
	status := r.status()
	assert.ErrorContains(r.t, status.Err, "Secret fleet/east")
	assert.ErrorContains(r.t, status.Err, words)
	if status.Phase != lifecycle.Failed || !status.NextRetry.IsZero() {
		r.t.Errorf("got %+v, want Failed without a retry", status)
	}
}
