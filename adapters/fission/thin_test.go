package fission_test

import (
	"testing"

	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

func TestTheThinExamplesLeaveNoGoroutine(t *testing.T) {
	pools, err := newPoolManager(forkClientset{})
	if err != nil {
		t.Fatal(err)
	}
	lifecycletest.Check(t, "blue", pools)

	set := informerset.New(informerset.Options[string]{})
	if err := watchTimeTriggers(set, forkClientset{}, cache.ResourceEventHandlerFuncs{}); err != nil {
		t.Fatal(err)
	}
	lifecycletest.Check(t, "blue", set)
}
