package kubeconfig

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// parse's errors quote nothing from the kubeconfig, and so drop client-go's: one
// slip in the indentation makes a credential part of a name or of a bad value.
// identity must differ for each Secret and each of its versions.
func (o Options) parse(kubeconfig []byte, identity string) (*rest.Config, error) {
	if len(kubeconfig) == 0 {
		return nil, fmt.Errorf("its key %q is missing or empty", o.Key)
	}
	file, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("it is not a valid kubeconfig%s", likelyCause(kubeconfig, err))
	}
	if err := errors.Join(o.vet(file), checkContext(file)); err != nil { // before clientcmd opens any file
		return nil, err
	}
	if err := checkCredentials(kubeconfig, file); err != nil {
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, file.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if err != nil {
		return nil, errors.New("its user or cluster is incomplete, contradicts itself or names an unreadable file; kubectl will say which")
	}
	// Left as paths, these would start a goroutine that reloads them for ever.
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	err = isolateOIDC(config, identity)
	if err == nil {
		_, err = rest.TLSConfigFor(config)
	}
	if err != nil {
		return nil, errors.New("its certificates, key or credential plugin cannot be loaded; kubectl will say which")
	}
	return config, nil
}

func checkContext(file *api.Config) error {
	switch current := file.Contexts[file.CurrentContext]; {
	case current == nil || file.Clusters[current.Cluster] == nil:
		return errors.New("it has no current context that names one of its clusters")
	case current.AuthInfo != "" && file.AuthInfos[current.AuthInfo] == nil: // client-go would connect anonymously
		return errors.New("its current context names a user that it lacks")
	}
	return nil
}

// likelyCause returns a suffix for the error, which quotes nothing.
func likelyCause(kubeconfig []byte, err error) string {
	if decoded, err := base64.StdEncoding.DecodeString(string(bytes.Join(bytes.Fields(kubeconfig), nil))); err == nil && bytes.Contains(decoded, []byte("clusters")) {
		return ": it was base64-encoded once too often"
	}
	if tab := regexp.MustCompile(`(?m)^ *\t`).FindIndex(kubeconfig); tab != nil && strings.HasPrefix(err.Error(), "yaml") {
		return fmt.Sprintf(": line %d is indented with a tab", 1+bytes.Count(kubeconfig[:tab[0]], []byte("\n")))
	}
	if line := regexp.MustCompile(`^yaml: (line \d+):`).FindStringSubmatch(err.Error()); line != nil {
		return ": the YAML is broken at or near " + line[1]
	}
	return ""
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
