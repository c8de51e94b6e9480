// Package kubeconfig reads the file that an example's -kubeconfig flag names.
package kubeconfig

import (
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// A namespace's start lists each of its kinds once. At client-go's default of 5
// requests a second, a few hundred namespaces would take minutes.
const (
	qps   = 200
	burst = 400
)

// Load reads path alone. clientcmd's shortcuts would fall back to the cluster
// that the process runs in.
func Load(path string) (*rest.Config, error) {
	if path == "" {
		return nil, errors.New("-kubeconfig is required")
	}
	config, err := load(path)
	if err != nil {
		return nil, fmt.Errorf("-kubeconfig %s: %w", path, err)
	}
	config.QPS, config.Burst = qps, burst
	return config, nil
}

func load(path string) (*rest.Config, error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("the file has no current context that names a cluster")
	}
	return config, err
}
