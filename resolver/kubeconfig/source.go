// Package kubeconfig is a source whose keys are clusters: one for each labelled
// Secret that holds a kubeconfig. It also reads the Secrets of Cluster API, Istio
// and Argo CD; see [Format].
//
// Whoever can write such a Secret chooses where the program connects. So a
// kubeconfig that would run a program or read a local file is refused unless
// allowed. No error or version from this package holds a credential.
package kubeconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// A Cluster is the key for one Secret, or for one entry of an Istio Secret.
type Cluster struct {
	// Namespace and Name are the Secret's.
	Namespace, Name string
	// Entry is empty unless the format is Istio. The JSON leaves out an empty one, because
	// offboarding records are named by a hash of the JSON.
	Entry string `json:",omitempty"`
}

// String returns "namespace/name", or "namespace/name/entry".
func (c Cluster) String() string {
	if c.Entry == "" {
		return c.Namespace + "/" + c.Name
	}
	return c.Namespace + "/" + c.Name + "/" + c.Entry
}

// Options configure a Source. Set Selector, Format or both.
type Options struct {
	// Format names the tool that has written the Secrets, if one has.
	Format Format
	// Selector is a label selector for the Secrets, which [resolver.ParseSelector] must
	// accept. With a Format, the default is the tool's own label.
	Selector string
	// Key is the entry that holds the kubeconfig, if there is no Format. The default
	// is "kubeconfig".
	Key string

	// RotateInPlace keeps a cluster running when only its token, password or client
	// certificate changes. Clients made from Config use the new ones for their next
	// request, and open watches go on. Such a Config has a Transport in place of its TLS
	// settings and credentials, so it does not serve exec or port-forward. A kubeconfig
	// with an exec plugin or an auth provider is replaced as without this option.
	RotateInPlace bool

	// AllowExec accepts exec plugins, which run a program on this machine.
	// client-go gives it the process's stderr, and keeps each distinct plugin
	// configuration until the process ends. It cannot cancel a plugin, so one that
	// hangs holds up its cluster's stop.
	AllowExec bool
	// AllowAuthProviders accepts the auth providers that the program links.
	// client-go keeps each version of an OIDC kubeconfig until the process ends.
	AllowAuthProviders bool
	// AllowFiles accepts paths to tokens, keys and certificates on this machine.
	// A token file is followed. Keys and certificates are read once for each version
	// of the Secret, so edit that after rotating them.
	AllowFiles bool
}

// A Source desires a Cluster for each Secret that matches. Its version follows the
// kubeconfig's bytes: new credentials stop the key with lifecycle.CauseRestarted
// and start it again, unless Options.RotateInPlace is set. Other edits do nothing.
// Clusters that have the same kubeconfig all run, and Health.SourceErr names them.
//
// A Secret that changes or goes proves nothing about its cluster, so a cluster is never
// lifecycle.Gone. One whose Secret is deleted or unlabelled stops under either removal
// strategy, as Deselected.
type Source struct {
	client   listwatch.Client[*corev1.SecretList]
	opts     Options
	running  atomic.Bool
	clusters sync.Map // from Cluster to *clusterState; the watch writes it, and Config and rotators read it
}

// A clusterState is what one version of a Secret says about one cluster. It is never changed.
type clusterState struct {
	entry
	version string       // the key's version, whose change restarts the cluster
	config  *rest.Config // nil unless the credentials can rotate in place
}

// stateOf returns the latest state of a cluster, or nil if no Secret has it.
func (s *Source) stateOf(cluster Cluster) *clusterState {
	found, _ := s.clusters.Load(cluster)
	state, _ := found.(*clusterState)
	return state
}

// New returns a Source. client is usually clientset.CoreV1().Secrets(namespace),
// and needs the rights to list and watch them.
func New(client listwatch.Client[*corev1.SecretList], opts Options) (*Source, error) {
	ownSelector, err := opts.Format.selector()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	opts.Selector = cmp.Or(strings.TrimSpace(opts.Selector), ownSelector)
	selector, err := resolver.ParseSelector(opts.Selector)
	switch {
	case client == nil:
		return nil, errors.New("kubeconfig: the Secret client is nil")
	case err != nil:
		return nil, fmt.Errorf("kubeconfig: %w", err)
	case opts.Format != "" && opts.Key != "":
		return nil, fmt.Errorf("kubeconfig: Options.Key is set, but the format %q names its own entries", opts.Format)
	case opts.Key != "" && len(validation.IsConfigMapKey(opts.Key)) > 0:
		return nil, fmt.Errorf("kubeconfig: Options.Key %q is not a valid name for a Secret's entry", opts.Key)
	case selector.Empty():
		return nil, errors.New("kubeconfig: Options.Selector is empty, which would take every Secret for a cluster")
	}
	opts.Key = cmp.Or(opts.Key, "kubeconfig")
	return &Source{client: client, opts: opts}, nil
}

// Run implements lifecycle.Source. It blocks until ctx ends. A Source runs once.
func (s *Source) Run(ctx context.Context, sink lifecycle.Sink[Cluster]) error {
	if s.running.Swap(true) {
		return errors.New("kubeconfig: Run was called twice")
	}
	defer s.clusters.Clear()
	name := "Secrets " + s.opts.Selector
	return inner.Serve(ctx, sink, name, claims.Shape{}, func(node *claims.Node[Cluster]) error {
		listwatch.Run(ctx, s.client, listwatch.Options{LabelSelector: s.opts.Selector}, newSecretWatch(s, node))
		return nil
	})
}
