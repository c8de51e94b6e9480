package kubeconfig

import (
	"cmp"
	"errors"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// restConfig drops client-go's errors, which quote values. identity must differ for each
// cluster and each of its versions.
func (o Options) restConfig(f file, identity string) (*rest.Config, error) {
	if err := joinFaults(slices.Concat(o.vet(f.Config), f.fieldFaults())); err != nil { // before clientcmd opens any file
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*f.Config, f.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if err != nil {
		return nil, cmp.Or(joinFaults(f.pathFaults()), errors.New("client-go refuses its user or its cluster, or cannot read a file that they name"))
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

// isolateOIDC is needed because client-go keeps one OIDC provider, with its first token,
// for each server, issuer and client ID. It uses the server's address for nothing else.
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

// unsaved keeps a refreshed token in memory only.
type unsaved struct{}

func (unsaved) Persist(map[string]string) error { return nil }
