package kubeconfig

import (
	"errors"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// restConfig checks a decoded kubeconfig, and returns the Config of its current context. It
// replaces client-go's errors with its own, because those quote values. identity must differ for
// each cluster and each of its versions.
func (o Options) restConfig(f file, identity string) (*rest.Config, error) {
	// These checks must come before clientcmd opens any file that the kubeconfig names.
	faults := slices.Concat(o.vet(f.Config), f.fieldFaults())
	if err := joinFaults(faults); err != nil {
		return nil, err
	}
	loader := clientcmd.NewNonInteractiveClientConfig(*f.Config, f.CurrentContext, &clientcmd.ConfigOverrides{}, nil)
	config, err := loader.ClientConfig()
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if err != nil {
		if err := joinFaults(f.pathFaults()); err != nil {
			return nil, err
		}
		return nil, errors.New("client-go refuses its user or its cluster, or cannot read a file that they name")
	}
	// Left as paths, these would start a goroutine that reloads them for ever.
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	if err := joinFaults(tlsFaults(config)); err != nil {
		return nil, err
	}
	err = isolateOIDC(config, identity)
	if err == nil {
		_, err = rest.TLSConfigFor(config)
	}
	if err != nil {
		return nil, errors.New(`its "auth-provider" is not linked into this program, or lacks part of its "config"`)
	}
	return config, nil
}

// isolateOIDC gives config an OIDC provider of its own. client-go keeps one provider, with its
// first token, for each server, issuer and client ID. It uses the server's address for nothing
// else, so identity can be added to that.
func isolateOIDC(config *rest.Config, identity string) error {
	if config.AuthProvider == nil || config.AuthProvider.Name != "oidc" {
		return nil
	}
	provider, err := rest.GetAuthProvider(config.Host+"#"+identity, config.AuthProvider, unsaved{})
	if err == nil {
		config.AuthProvider = nil
		config.Wrap(provider.WrapTransport)
	}
	return err
}

// unsaved is the rest.AuthProviderConfigPersister that keeps a refreshed token in memory only.
type unsaved struct{}

func (unsaved) Persist(map[string]string) error { return nil }
