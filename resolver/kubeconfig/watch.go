package kubeconfig

import (
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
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
	source     *Source
	held       map[types.NamespacedName]map[string]*clusterState // the clusters of each Secret, by their Entry
	duplicates duplicates

	// oversized has the names of the Secrets with more than maxEntries. The Lifecycle reads it on
	// other goroutines.
	oversized      sync.Map
	oversizedCount int
}

func newSecretWatch(source *Source, node *claims.Node[Cluster]) *secretWatch {
	return &secretWatch{
		Health:     inner.Health[Cluster]{Node: node, Resource: "secrets"},
		source:     source,
		held:       map[types.NamespacedName]map[string]*clusterState{},
		duplicates: newDuplicates(node),
	}
}

// secretContents are the clusters of one Secret. There are none for a Secret that is skipped or
// deleted.
type secretContents struct {
	name     types.NamespacedName
	clusters map[string]*clusterState // by Entry
	err      error                    // set if the Secret has too many entries
}

// cluster returns the key for one entry of the Secret.
func (c secretContents) cluster(entry string) Cluster {
	return Cluster{Namespace: c.name.Namespace, Name: c.name.Name, Entry: entry}
}

func nameOf(obj runtime.Object) types.NamespacedName {
	found := obj.(*corev1.Secret)
	return types.NamespacedName{Namespace: found.Namespace, Name: found.Name}
}

// Keep implements listwatch.Sink. Its result includes the clusters that cannot be used, so that
// they start, fail and show in status.
func (w *secretWatch) Keep(obj runtime.Object) secretContents {
	secret := obj.(*corev1.Secret)
	opts := w.source.opts
	contents := secretContents{name: nameOf(obj)}
	entries := opts.entriesOf(secret)
	if len(entries) > maxEntries {
		contents.err = fmt.Errorf("it has %d entries, and the limit is %d", len(entries), maxEntries)
		return contents
	}
	contents.clusters = make(map[string]*clusterState, len(entries))
	for name, e := range entries {
		contents.clusters[name] = opts.newClusterState(e, secret.UID)
	}
	return contents
}

func (w *secretWatch) Put(obj runtime.Object) { w.apply(w.Keep(obj)) }

func (w *secretWatch) Delete(obj runtime.Object) { w.apply(secretContents{name: nameOf(obj)}) }

func (w *secretWatch) Replace(list []secretContents) {
	listed := make(map[types.NamespacedName]bool, len(list))
	for _, contents := range list {
		listed[contents.name] = true
		w.apply(contents)
	}
	for name := range w.held {
		if !listed[name] {
			w.apply(secretContents{name: name})
		}
	}
}

// apply replaces the clusters of one Secret. A Secret with too many entries keeps those that it
// had.
func (w *secretWatch) apply(contents secretContents) {
	old := w.held[contents.name]
	if contents.err != nil {
		// The Secret is held even if it has no clusters, so that Replace notices when it goes.
		w.held[contents.name] = old
		w.noteOversized(contents)
		return
	}
	for name, next := range contents.clusters {
		cluster := contents.cluster(name)
		w.source.clusters.Store(cluster, next)
		w.duplicates.put(cluster, next.kubeconfig)
		w.Node.Revise(cluster, next.version)
	}
	for name := range old {
		if contents.clusters[name] == nil {
			cluster := contents.cluster(name)
			w.Node.Remove(cluster, claims.Dropped)
			w.source.clusters.Delete(cluster)
			w.duplicates.remove(cluster)
		}
	}
	w.held[contents.name] = contents.clusters
	if len(contents.clusters) == 0 {
		delete(w.held, contents.name)
	}
	w.noteOversized(contents)
}

// noteOversized shows in status whether a Secret has too many entries. The clusters of such a
// Secret are unknown unless they are desired already, so that a restart offboards none of them.
func (w *secretWatch) noteOversized(contents secretContents) {
	w.Node.ReportInput("Secret "+contents.name.String(), contents.err)
	isOversized := contents.err != nil
	if isOversized == w.isOversized(contents.name) {
		return
	}
	if isOversized {
		w.oversized.Store(contents.name, true)
		w.oversizedCount++
	} else {
		w.oversized.Delete(contents.name)
		w.oversizedCount--
	}
	if w.oversizedCount == 0 {
		w.Node.Unsure(nil)
		return
	}
	w.Node.Unsure(func(c Cluster) bool {
		return w.isOversized(types.NamespacedName{Namespace: c.Namespace, Name: c.Name})
	})
}

func (w *secretWatch) isOversized(name types.NamespacedName) bool {
	_, found := w.oversized.Load(name)
	return found
}
