package controllerruntime_test

import (
	"runtime"
	"testing"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	// Go 1.26's race detector crashes if two processors fire a bubble's timers at once.
	runtime.GOMAXPROCS(1)
	goleak.VerifyTestMain(m)
}
