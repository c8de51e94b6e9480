// Package newdeploy is Fission's executor type of that name: a Deployment for
// each function, on its Environment's image. Package deployer has the details.
package newdeploy

import (
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
)

// New returns the executor type. Functions that set no idle timeout get 120 s.
func New(shared *executor.Shared, host deployer.Host, opts deployer.Options) (*deployer.Manager, error) {
	preset := deployer.Preset{Type: fission.ExecutorNewdeploy, IdleTimeout: 2 * time.Minute, UsesEnvironment: true}
	return deployer.New(preset, shared, host, opts)
}
