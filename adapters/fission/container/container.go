// Package container is Fission's executor type of that name: a Deployment for
// each function, from its own podspec. Package deployer has the details.
package container

import (
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
)

// New returns the executor type. Functions that set no idle timeout get 60 s.
func New(shared *executor.Shared, host deployer.Host, opts deployer.Options) (*deployer.Manager, error) {
	preset := deployer.Preset{Type: fission.ExecutorContainer, IdleTimeout: time.Minute}
	return deployer.New(preset, shared, host, opts)
}
