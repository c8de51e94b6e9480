package kubeconfig

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// maxEntries is the most clusters that one Secret may hold. That many real kubeconfigs
// would not fit in one.
const maxEntries = 1000

// A secretWatch is the listwatch.Sink of a Source.
type secretWatch struct {
	inner.Health[Cluster]
	source *Source
	held   map[types.NamespacedName]map[string]*secret // by Entry
	twins  twins

	oversized      sync.Map // of the Secrets' names; the Lifecycle reads it on other goroutines
	oversizedCount int
}

func newSecretWatch(source *Source, node *claims.Node[Cluster]) *secretWatch {
	return &secretWatch{
		Health: inner.Health[Cluster]{Node: node, Resource: "secrets"},
		source: source,
		held:   map[types.NamespacedName]map[string]*secret{},
		twins:  newTwins(node),
	}
}

// A reading is the clusters of one Secret. It holds nothing of a Secret that is skipped.
type reading struct {
	name     types.NamespacedName
	clusters map[string]*secret // by Entry
	err      error              // says that the Secret has too many
}

func nameOf(obj runtime.Object) types.NamespacedName {
	found := obj.(*corev1.Secret)
	return types.NamespacedName{Namespace: found.Namespace, Name: found.Name}
}

// Keep has even the clusters that cannot be used, so that status names them.
func (w *secretWatch) Keep(obj runtime.Object) reading {
	found, opts := obj.(*corev1.Secret), w.source.opts
	r := reading{name: nameOf(obj)}
	if !w.source.selector.Matches(labels.Set(found.Labels)) { // a fake watch ignores the selector
		return r
	}
	entries := opts.entriesOf(found)
	if len(entries) > maxEntries {
		r.err = fmt.Errorf("it has %d entries, and the limit is %d", len(entries), maxEntries)
		return r
	}
	r.clusters = make(map[string]*secret, len(entries))
	for name, e := range entries {
		r.clusters[name] = opts.newSecret(e, found.UID)
	}
	return r
}

func (o Options) newSecret(e entry, salt types.UID) *secret {
	next := &secret{entry: e}
	form, versioned := "whole", e.kubeconfig
	if e.err != nil {
		form, versioned = "fault", []byte(e.err.Error()) // so that status follows the edits
	} else if o.RotateInPlace {
		if config, rest := o.splitCredentials(e.kubeconfig); config != nil {
			next.config, form, versioned = config, "split", rest
		}
	}
	// The salt keeps a version from being used to guess at its kubeconfig. It is the
	// same in every process, as a record of versions needs.
	mac := hmac.New(sha256.New, []byte(salt))
	mac.Write([]byte(form)) // so that one version is never of two forms
	mac.Write(versioned)
	next.version = hex.EncodeToString(mac.Sum(nil)[:12])
	return next
}

func (w *secretWatch) Put(obj runtime.Object) { w.apply(w.Keep(obj)) }

func (w *secretWatch) Delete(obj runtime.Object) { w.apply(reading{name: nameOf(obj)}) }

func (w *secretWatch) Replace(list []reading) {
	listed := make(map[types.NamespacedName]bool, len(list))
	for _, r := range list {
		listed[r.name] = true
		w.apply(r)
	}
	for name := range w.held {
		if !listed[name] {
			w.apply(reading{name: name})
		}
	}
}

func (w *secretWatch) apply(r reading) {
	old := w.held[r.name]
	if r.err != nil {
		w.held[r.name] = old // even if nil, so that Replace sees the Secret go
		w.noteOversized(r)
		return
	}
	for name, next := range r.clusters {
		cluster := Cluster{r.name.Namespace, r.name.Name, name}
		w.source.secrets.Store(cluster, next)
		w.twins.put(cluster, next.kubeconfig)
		w.Node.Revise(cluster, next.version)
	}
	for name := range old {
		if r.clusters[name] == nil {
			cluster := Cluster{r.name.Namespace, r.name.Name, name}
			w.Node.Remove(cluster, claims.Dropped)
			w.source.secrets.Delete(cluster)
			w.twins.remove(cluster)
		}
	}
	w.held[r.name] = r.clusters
	if len(r.clusters) == 0 {
		delete(w.held, r.name)
	}
	w.noteOversized(r)
}

// noteOversized makes unknown those clusters of a refused Secret that are not running,
// so that a restart offboards none of them.
func (w *secretWatch) noteOversized(r reading) {
	w.Node.ReportInput("Secret "+r.name.String(), r.err)
	if w.isOversized(r.name) == (r.err != nil) {
		return
	}
	if r.err != nil {
		w.oversized.Store(r.name, true)
		w.oversizedCount++
	} else {
		w.oversized.Delete(r.name)
		w.oversizedCount--
	}
	if w.oversizedCount == 0 {
		w.Node.Unsure(nil)
		return
	}
	w.Node.Unsure(func(c Cluster) bool { return w.isOversized(types.NamespacedName{Namespace: c.Namespace, Name: c.Name}) })
}

func (w *secretWatch) isOversized(name types.NamespacedName) bool {
	_, found := w.oversized.Load(name)
	return found
}
