package informerset_test

import (
	"context"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func (r *recorder) plainHandler() cache.ResourceEventHandler {
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(obj any, initial bool) { r.note(fmt.Sprint("add ", describe(obj.(*object)), " ", initial)) },
		UpdateFunc: func(old, obj any) { r.note("update " + describe(old.(*object)) + " " + describe(obj.(*object))) },
		DeleteFunc: func(obj any) { r.note("delete " + describe(obj.(*object))) },
	}
}

func TestABridgePassesEventsOnAndLeftScopeAsItIsTold(t *testing.T) {
	inBubble(t, func(w *world) {
		w.maps.put("a/x", "1")
		v, ignores, deletes, own := w.watch(w.maps, feedOptions{}), &recorder{}, &recorder{}, &recorder{}
		v.Handle(v.Bridge(ignores.plainHandler(), informerset.IgnoreLeftScope))
		v.Handle(v.Bridge(own.plainHandler(), func(ctx context.Context, _ cache.ResourceEventHandler, obj metav1.Object) {
			own.note(describe(obj) + " " + lifecycle.CauseOf(ctx).String())
		}))
		w.run(handleScope(v, v.Bridge(deletes.plainHandler(), informerset.LeftScopeAsDelete)))
		w.add("a")
		w.maps.put("a/x", "2")
		w.maps.put("a/y", "1")
		w.maps.delete("a/y")
		for _, r := range []*recorder{ignores, deletes, own} {
			w.heard(r, "add a/x=1 true", "update a/x=1 a/x=2", "add a/y=1 false", "delete a/y=1")
		}
		w.remove("a")
		w.heard(ignores)
		w.heard(deletes, "delete a/x=2")
		w.heard(own, "a/x=2 removed")
	})
}

func TestABridgeMustBeToldWhatLeftScopeMeans(t *testing.T) {
	inBubble(t, func(w *world) {
		v := w.watch(w.maps, feedOptions{})
		w.run(handleScope(v, v.Bridge(cache.ResourceEventHandlerFuncs{}, nil)))
		w.says(w.lc.Add(w.Context(), "a"), "Handler is nil")
	})
}
