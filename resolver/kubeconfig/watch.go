package kubeconfig

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// A secretWatch is the listwatch.Sink of a Source.
type secretWatch struct {
	inner.Health[Cluster]
	source  *Source
	holders map[string][]Cluster // by the hash of their kubeconfig
}

func clusterOf(obj runtime.Object) Cluster {
	s := obj.(*corev1.Secret)
	return Cluster{s.Namespace, s.Name}
}

func (w *secretWatch) Keep(obj runtime.Object) runtime.Object { return obj }

// Put wants even a Secret that cannot be used, so that status names it.
func (w *secretWatch) Put(obj runtime.Object) {
	s, found, cluster := w.source, obj.(*corev1.Secret), clusterOf(obj)
	if !s.selector.Matches(labels.Set(found.Labels)) { // a fake watch ignores the selector
		w.Delete(obj)
		return
	}
	next := &secret{kubeconfig: found.Data[s.opts.Key]}
	form, versioned := "whole", next.kubeconfig
	if s.opts.RotateInPlace {
		if config, rest := s.opts.splitCredentials(next.kubeconfig); config != nil {
			next.config, form, versioned = config, "split", rest
		}
	}
	// The salt keeps a version from being used to guess at its kubeconfig. It is the
	// same in every process, as a record of versions needs.
	mac := hmac.New(sha256.New, []byte(found.UID))
	mac.Write([]byte(form)) // so that one version is never of both forms
	mac.Write(versioned)
	next.version = hex.EncodeToString(mac.Sum(nil)[:12])
	if old, had := s.secrets.Swap(cluster, next); had {
		w.noteHolder(cluster, old.(*secret), false)
	}
	w.noteHolder(cluster, next, true)
	w.Node.Revise(cluster, next.version)
}

func (w *secretWatch) noteHolder(cluster Cluster, of *secret, holds bool) {
	content := fmt.Sprintf("%x", sha256.Sum256(of.kubeconfig))
	holders := slices.DeleteFunc(w.holders[content], func(other Cluster) bool { return other == cluster })
	if holds && len(of.kubeconfig) > 0 {
		holders = append(holders, cluster)
	}
	w.holders[content] = holders
	if len(holders) == 0 {
		delete(w.holders, content)
	}
	var err error
	if len(holders) > 1 {
		err = fmt.Errorf("%d Secrets hold the same kubeconfig, such as %v and %v", len(holders), holders[0], holders[1])
	}
	w.Node.Report(problems.Hidden(content), err)
}

func (w *secretWatch) Delete(obj runtime.Object) { w.forget(clusterOf(obj)) }

func (w *secretWatch) Replace(objs []runtime.Object) {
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

func (w *secretWatch) forget(cluster Cluster) {
	if old, known := w.source.secrets.Load(cluster); known {
		w.Node.Remove(cluster, claims.Dropped)
		w.source.secrets.Delete(cluster)
		w.noteHolder(cluster, old.(*secret), false)
	}
}
