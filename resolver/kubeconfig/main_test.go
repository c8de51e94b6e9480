package kubeconfig_test

import (
	"context"
	"fmt"
	"log/slog"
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
	"github.com/tenure/tenure/resolver/internal/sourcetest"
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
		ObjectMeta: metav1.ObjectMeta{
			Namespace: east.Namespace,
			Name:      east.Name,
			Labels:    map[string]string{"cluster": "true"},
		},
		Data: map[string][]byte{"kubeconfig": []byte(content)},
	}
}

// A rig runs a Source on a hub, and is its Lifecycle's subscriber. It journals each start and stop,
// and hangs in Start if the token is "hang".
type rig struct {
	t      *testing.T
	hub    *memserver.Server
	conn   *memserver.Conn
	source *kubeconfig.Source
	lc     *lifecycle.Lifecycle[kubeconfig.Cluster]

	journal, log sourcetest.Journal

	// These are from the latest Start. A test reads them once every goroutine is blocked.
	mu     sync.Mutex
	config *rest.Config
	scope  *lifecycle.Scope[kubeconfig.Cluster]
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
	logger := slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	r.lc = lifecycle.New[kubeconfig.Cluster](lifecycle.Options{Logger: logger})
	assert.NoError(t, r.lc.Register("client", r))
	return r
}

func (r *rig) run() *rig {
	sourcetest.Run(r.t, r.lc, r.source)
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
	r.mu.Lock()
	r.config = config
	r.scope = s
	r.mu.Unlock()
	r.journal.Addf("start %s", config.BearerToken)
	s.Defer(func(ctx context.Context) error {
		r.journal.Addf("stop %s: %v", config.BearerToken, lifecycle.CauseOf(ctx))
		return nil
	})
	if config.BearerToken == "hang" {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (r *rig) update(obj *corev1.Secret) {
	r.hub.Put(obj)
	synctest.Wait()
}

// expect checks what the journal has gained, in order. No time passes.
func (r *rig) expect(want ...string) {
	r.t.Helper()
	assert.Equal(r.t, want, r.journal.Take())
}

func (r *rig) status() lifecycle.Status[kubeconfig.Cluster] {
	status, _ := r.lc.Status(east)
	return status
}

// expectRefused checks that the cluster east has failed for good, with an error that has words in
// it.
func (r *rig) expectRefused(words string) {
	r.t.Helper()
	status := r.status()
	assert.ErrorContains(r.t, status.Err, "Secret fleet/east")
	assert.ErrorContains(r.t, status.Err, words)
	if status.Phase != lifecycle.Failed || !status.NextRetry.IsZero() {
		r.t.Errorf("got %+v, want Failed without a retry", status)
	}
}

// blockStyle is a kubeconfig whose user is in YAML's block style, so that a test can spoil its
// indentation.
const blockStyle = `current-context: here
contexts: [{name: here, context: {cluster: east, user: robot}}]
clusters: [{name: east, cluster: {server: "https://east.invalid"}}]
users:
- name: robot
  user:
    token: s3cret
`
