// Package kubeconfig is a source whose keys are clusters: one for each labelled
// Secret that holds a kubeconfig.
//
// Whoever can write such a Secret chooses where the program connects. So a
// kubeconfig that would run a program or read a local file is refused unless
// allowed. No error or version from this package holds a credential.
package kubeconfig

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// A Cluster is the key for one Secret.
type Cluster struct{ Namespace, Name string }

// String returns "namespace/name".
func (c Cluster) String() string { return c.Namespace + "/" + c.Name }

// Options configure a Source. Selector is required.
type Options struct {
	// Selector is a label selector for the Secrets, in kubectl's syntax.
	Selector string
	// Key is the entry that holds the kubeconfig. The default is "kubeconfig".
	Key string

	// AllowExec accepts exec plugins, which run a program on this machine.
	// client-go gives it the process's stderr, and keeps each distinct plugin
	// configuration until the process ends.
	AllowExec bool
	// AllowAuthProviders accepts the auth providers that the program links.
	AllowAuthProviders bool
	// AllowFiles accepts paths to tokens, keys and certificates on this machine.
	AllowFiles bool
}

// A Source wants a Cluster for each Secret that matches. Its version follows the
// kubeconfig's bytes: new credentials stop the key with lifecycle.CauseReplaced
// and start it again, and other edits do nothing. The server does not say whether
// a Secret was deleted or unlabelled, so both stop the key under either removal
// strategy, and lifecycle.DepartureOf says Deselected.
type Source struct {
	client   resolver.Client[*corev1.SecretList]
	opts     Options
	selector labels.Selector
	running  atomic.Bool
	secrets  sync.Map // from Cluster to secret
}

type secret struct {
	version    string
	kubeconfig []byte
}

// New returns a Source. client is usually clientset.CoreV1().Secrets(namespace),
// and needs the rights to list and watch them.
func New(client resolver.Client[*corev1.SecretList], opts Options) (*Source, error) {
	selector, err := labels.Parse(opts.Selector)
	switch {
	case client == nil:
		return nil, errors.New("kubeconfig: the Secret client is nil")
	case err != nil:
		return nil, fmt.Errorf("kubeconfig: invalid label selector %q: %w", opts.Selector, err)
	case selector.Empty():
		return nil, errors.New("kubeconfig: Options.Selector is empty, which would take every Secret for a cluster")
	}
	if opts.Key == "" {
		opts.Key = "kubeconfig"
	}
	return &Source{client: client, opts: opts, selector: selector}, nil
}

// Run implements lifecycle.Source. It blocks until ctx ends. A Source runs once.
func (s *Source) Run(ctx context.Context, sink lifecycle.Sink[Cluster]) error {
	if s.running.Swap(true) {
		return errors.New("kubeconfig: Run was called twice")
	}
	defer s.secrets.Clear()
	listwatch.Run(ctx, s.client, listwatch.Options{LabelSelector: s.opts.Selector}, secretWatch{s, inner.SourceHealth[Cluster]{Sink: sink, Resource: "secrets"}})
	return nil
}

type secretWatch struct {
	source *Source
	inner.SourceHealth[Cluster]
}

func clusterOf(obj runtime.Object) Cluster {
	s := obj.(*corev1.Secret)
	return Cluster{s.Namespace, s.Name}
}

// Put wants even a Secret that cannot be used, so that status names it.
func (w secretWatch) Put(obj runtime.Object) {
	s, found := w.source, obj.(*corev1.Secret)
	if !s.selector.Matches(labels.Set(found.Labels)) { // a fake watch ignores the selector
		w.Delete(obj)
		return
	}
	// The salt keeps a version from being used to guess at its kubeconfig. It is the
	// same in every process, as a record of versions needs.
	kubeconfig, mac := found.Data[s.opts.Key], hmac.New(sha256.New, []byte(found.UID))
	mac.Write(kubeconfig)
	version := hex.EncodeToString(mac.Sum(nil)[:12])
	s.secrets.Store(clusterOf(obj), secret{version, kubeconfig})
	w.Sink.Add(clusterOf(obj), version)
}

func (w secretWatch) Delete(obj runtime.Object) { w.forget(clusterOf(obj)) }

func (w secretWatch) Replace(objs []runtime.Object) {
	listed := map[Cluster]bool{}
	for _, obj := range objs {
		listed[clusterOf(obj)] = true
		w.Put(obj)
	}
	for cluster := range w.source.secrets.Range {
		if !listed[cluster.(Cluster)] {
			w.forget(cluster.(Cluster))
		}
	}
}

func (w secretWatch) forget(cluster Cluster) {
	if _, known := w.source.secrets.Load(cluster); known {
		inner.Remove(w.Sink, cluster, inner.Withdrawn)
		w.source.secrets.Delete(cluster)
	}
}
