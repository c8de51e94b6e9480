package kubeconfig

import (
	"container/list"
	"crypto/sha256"
	"fmt"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/problems"
)

// duplicates shows in status the clusters that have the same kubeconfig. A change takes constant
// time, however many of them there are.
type duplicates struct {
	node     *claims.Node[Cluster]
	byDigest map[digest]*list.List // the Clusters that have each kubeconfig, the oldest first
	places   map[Cluster]place
}

// A digest is the hash of a kubeconfig.
type digest [sha256.Size]byte

// A place says where a cluster is in byDigest.
type place struct {
	content digest
	element *list.Element
}

func newDuplicates(node *claims.Node[Cluster]) duplicates {
	return duplicates{node: node, byDigest: map[digest]*list.List{}, places: map[Cluster]place{}}
}

// put notes a cluster's present kubeconfig. An empty one is no duplicate of another.
func (d duplicates) put(cluster Cluster, kubeconfig []byte) {
	content := digest(sha256.Sum256(kubeconfig))
	if d.places[cluster].content == content {
		return
	}
	d.remove(cluster)
	if len(kubeconfig) == 0 {
		return
	}
	if d.byDigest[content] == nil {
		d.byDigest[content] = list.New()
	}
	element := d.byDigest[content].PushBack(cluster)
	d.places[cluster] = place{content: content, element: element}
	d.report(content)
}

func (d duplicates) remove(cluster Cluster) {
	old, had := d.places[cluster]
	if !had {
		return
	}
	delete(d.places, cluster)
	d.byDigest[old.content].Remove(old.element)
	d.report(old.content)
	if d.byDigest[old.content].Len() == 0 {
		delete(d.byDigest, old.content)
	}
}

// report shows an error if several clusters have the kubeconfig, and otherwise clears it.
func (d duplicates) report(content digest) {
	var err error
	if clusters := d.byDigest[content]; clusters.Len() > 1 {
		first := clusters.Front()
		err = fmt.Errorf("%d clusters have the same kubeconfig, such as %v and %v",
			clusters.Len(), first.Value, first.Next().Value)
	}
	d.node.ReportInput(problems.Hidden(fmt.Sprintf("%x", content)), err)
}
