package shard

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A reader is a member that watches one ConfigMap for each of its keys.
type reader struct {
	*member
	view *informerset.View[string, *corev1.ConfigMap]
}

func (g *group) joinReading(shards int) reader {
	for _, key := range g.keys {
		g.server.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key, Name: "x"}})
	}
	set := informerset.New(informerset.Options[string]{})
	view, watchErr := informerset.Watch(set, "configmaps",
		informerset.Reflector(g.server.Connect().ConfigMaps, informerset.FeedOptions[*corev1.ConfigMap]{}))
	m := &member{group: g, lc: lifecycle.New[string](lifecycle.Options{})}
	source, err := New[string](&rest.Config{Host: "127.0.0.1:1"}, m, Options{Namespace: "system", Name: "app", Shards: shards})
	if err = errors.Join(err, watchErr, m.lc.Register("informers", set), m.lc.Register("app", m, "informers")); err != nil {
		g.Fatal(err)
	}
	m.source, source.leases = source, m.connect()
	ran := make(chan error, 1)
	go func() {
		// A user's source that wraps ours must hide nothing.
		ran <- m.lc.Run(g.Context(), lifecycle.SourceFunc[string](resolver.New[string](source).Run))
	}()
	g.Cleanup(func() { <-ran })
	synctest.Wait()
	return reader{m, view}
}

// inPartialReplicas tests each way in which a replica comes to lack keys.
func inPartialReplicas(t *testing.T, test func(reader)) {
	for name, arrange := range map[string]func(*group) reader{
		"a standby": func(g *group) reader {
			a := g.join(1)
			g.within(0, []int{1}, a)
			r := g.joinReading(1)
			time.Sleep(10 * time.Second)
			g.within(0, []int{1}, a)
			return r
		},
		"after losing its Lease": func(g *group) reader {
			r := g.joinReading(1)
			g.within(time.Second, []int{1}, r.member)
			if all, err := r.view.ListAll(); err != nil || len(all) != keyCount {
				g.Fatalf("with every shard, ListAll gave %d objects and %v", len(all), err)
			}
			b := g.join(1)
			r.cutOff.Store(true)
			g.within(30*time.Second, []int{1}, b)
			return r
		},
		"one of two shards": func(g *group) reader {
			r, b := g.joinReading(2), g.join(2)
			g.within(10*time.Second, []int{1, 1}, r.member, b)
			return r
		},
	} {
		t.Run(name, func(t *testing.T) { inGroup(t, func(g *group) { test(arrange(g)) }) })
	}
}

func TestListAllRefusesAPartOfTheKeys(t *testing.T) {
	inPartialReplicas(t, func(r reader) {
		own := r.runningKeys()
		if all, err := r.view.ListAll(); !errors.Is(err, informerset.ErrNotSynced) {
			r.Errorf("ListAll gave %d of %d objects, and the error %v", len(all), keyCount, err)
		}
		if objs, missing := r.view.ListSynced(); len(objs) != len(own) || len(missing) > 0 {
			r.Errorf("ListSynced gave %d objects for %d keys, and misses %v", len(objs), len(own), missing)
		}
	})
}
