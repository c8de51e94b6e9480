// Package e2e tests tenure and its examples against a real API server. Most tests share one, and run in
// parallel on namespaces and labels of their own. Those that stop the server, or need a namespace
// controller, start their own.
//
// A test that is not parallel adds all of its time to the run, so its comment says why it must be alone.
package e2e

import (
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

// shared is the server for every test that does not stop it.
var shared *testcluster.Cluster

func TestMain(m *testing.M) { goleak.VerifyTestMain(withSharedCluster{m}) }

// withSharedCluster stops the server before goleak looks, which also ends the
// clients' idle connections.
type withSharedCluster struct{ tests *testing.M }

func (w withSharedCluster) Run() (code int) {
	var err error
	shared, err = testcluster.Start()
	if err == nil {
		code = w.tests.Run()
		err = shared.Stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}
