package kubeconfig

import (
	"container/list"
	"crypto/sha256"
	"fmt"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/problems"
)

// twins reports the clusters that have the same kubeconfig. A change takes constant time,
// however many of them there are.
type twins struct {
	node    *claims.Node[Cluster]
	holders map[digest]*list.List // of Cluster, the oldest first
	places  map[Cluster]place
}

type digest [sha256.Size]byte

type place struct {
	content digest
	element *list.Element
}

func newTwins(node *claims.Node[Cluster]) twins {
	return twins{node: node, holders: map[digest]*list.List{}, places: map[Cluster]place{}}
}

func (t twins) put(cluster Cluster, kubeconfig []byte) {
	content := digest(sha256.Sum256(kubeconfig))
	if t.places[cluster].content == content {
		return
	}
	t.remove(cluster)
	if len(kubeconfig) == 0 {
		return
	}
	if t.holders[content] == nil {
		t.holders[content] = list.New()
	}
	t.places[cluster] = place{content, t.holders[content].PushBack(cluster)}
	t.report(content)
}

func (t twins) remove(cluster Cluster) {
	old, had := t.places[cluster]
	if !had {
		return
	}
	delete(t.places, cluster)
	t.holders[old.content].Remove(old.element)
	t.report(old.content)
	if t.holders[old.content].Len() == 0 {
		delete(t.holders, old.content)
	}
}

func (t twins) report(content digest) {
	var err error
	if holders := t.holders[content]; holders.Len() > 1 {
		first := holders.Front()
		err = fmt.Errorf("%d clusters have the same kubeconfig, such as %v and %v", holders.Len(), first.Value, first.Next().Value)
	}
	t.node.ReportInput(problems.Hidden(fmt.Sprintf("%x", content)), err)
}
