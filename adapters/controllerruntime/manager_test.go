package controllerruntime_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestAManagerWithAnElectionStopsAtADeadlineBeforeItsCachesHaveSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, config := newRig(t, rigOptions{})
		opts := managerOptions()
		opts.LeaderElection = true
		opts.LeaderElectionNamespace = "hung"
		opts.LeaderElectionID = "operator"
		mgr, err := r.tenants.NewManager(config, opts)
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		must(t, mgr.Start(ctx))
	})
}
