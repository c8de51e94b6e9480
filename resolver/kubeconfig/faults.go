package kubeconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenure/tenure/internal/unset"
)

// client-go finds most of the faults in this file too, but its errors quote values. These
// name only the field.

const (
	execV1      = "client.authentication.k8s.io/v1"
	execV1beta1 = "client.authentication.k8s.io/v1beta1"
)

// A rule is one check of a kubeconfig: whether it is broken, and the text to show if it is.
type rule struct {
	broken bool
	fault  string
}

// faultsOf returns the texts of the rules that are broken.
func faultsOf(rules []rule) (faults []string) {
	for _, r := range rules {
		if r.broken {
			faults = append(faults, r.fault)
		}
	}
	return faults
}

func joinFaults(faults []string) error {
	if len(faults) == 0 {
		return nil
	}
	return errors.New(strings.Join(faults, "; "))
}

// fieldFaults returns the mistakes in the fields of the current cluster and user. It opens no file.
func (f file) fieldFaults() []string {
	cluster, user := f.current()
	hasCertificate := user.ClientCertificate != "" || len(user.ClientCertificateData) > 0
	hasKey := user.ClientKey != "" || len(user.ClientKeyData) > 0
	isAnonymous := credentialOf(user) == ""
	impersonates := user.ImpersonateUID != "" || len(user.ImpersonateGroups)+len(user.ImpersonateUserExtra) > 0
	token := strings.TrimSpace(user.Token)
	empty := f.emptyCredential()
	hasControl := token != "" && strings.ContainsFunc(user.Token, unicode.IsControl)
	// both is the rule that a field must not be given both as a path and as data.
	both := func(field, path string, data []byte) rule {
		return rule{path != "" && len(data) > 0, fmt.Sprintf("%q contradicts %q", field, field+"-data")}
	}
	return slices.Concat(execFaults(user.Exec), faultsOf([]rule{
		both("certificate-authority", cluster.CertificateAuthority, cluster.CertificateAuthorityData),
		both("client-certificate", user.ClientCertificate, user.ClientCertificateData),
		both("client-key", user.ClientKey, user.ClientKeyData),
		{isAnonymous && empty != "", fmt.Sprintf("%q is empty, and its user has no other credentials", empty)},
		{user.Token != "" && token == "", `"token" is blank`},
		{hasControl, `"token" has a line break or a control character`},
		{isPlaceholder(token), `"token" is a placeholder, from a template or from "kubectl config view" without --raw`},
		{strings.HasPrefix(token, "Bearer "), `"token" begins with the word Bearer, which client-go adds by itself`},
		{user.Token != "" && user.Username+user.Password != "", `"token" contradicts "username" and "password"`},
		{isAnonymous && user.Password != "", `"password" needs "username"`},
		{hasCertificate && !hasKey, `"client-certificate-data" needs "client-key-data"`},
		{isAnonymous && hasKey, `"client-key-data" needs "client-certificate-data"`},
		{user.Exec != nil && user.AuthProvider != nil, `"exec" contradicts "auth-provider"`},
		{impersonates && user.Impersonate == "", `"as-uid", "as-groups" and "as-user-extra" need "as"`},
	}))
}

// isPlaceholder reports whether token was left by a template or by kubectl. It looks for a
// template's marks only at the start, because a static token may hold any character.
func isPlaceholder(token string) bool {
	starts := []string{"${", "$(", "{{", "<"}
	return token == "REDACTED" || unset.Is(token) ||
		slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(token, start) })
}

func execFaults(exec *api.ExecConfig) []string {
	if exec == nil {
		return nil
	}
	modes := []api.ExecInteractiveMode{
		api.NeverExecInteractiveMode, api.IfAvailableExecInteractiveMode, api.AlwaysExecInteractiveMode,
	}
	isKnownVersion := exec.APIVersion == execV1 || exec.APIVersion == execV1beta1
	hasUnnamedVariable := slices.ContainsFunc(exec.Env, func(v api.ExecEnvVar) bool { return v.Name == "" })
	return faultsOf([]rule{
		{!isKnownVersion, `"exec.apiVersion" must be ` + execV1 + " or " + execV1beta1},
		{!slices.Contains(modes, exec.InteractiveMode), `"exec.interactiveMode" must be Never, IfAvailable or Always`},
		{exec.Command == "", `"exec.command" is empty`},
		{hasUnnamedVariable, `"exec.env" has a variable without a name`},
	})
}

// pathFaults names the files that cannot be opened. vet must have allowed them.
func (f file) pathFaults() []string {
	readable := func(field, path string) rule {
		if path == "" {
			return rule{}
		}
		opened, err := os.Open(path) //nolint:gosec // Options.AllowFiles permits it
		if err == nil {
			err = opened.Close()
		}
		return rule{err != nil, fmt.Sprintf("%q names a file that cannot be read", field)}
	}
	cluster, user := f.current()
	return faultsOf([]rule{
		readable("certificate-authority", cluster.CertificateAuthority),
		readable("client-certificate", user.ClientCertificate),
		readable("client-key", user.ClientKey),
		readable("tokenFile", user.TokenFile),
	})
}

// tlsFaults returns the mistakes in the certificates and the key of a Config whose files have been
// read.
func tlsFaults(config *rest.Config) []string {
	const redacted = `; "kubectl config view" leaves it out without --raw`
	hasCA := len(config.CAData) > 0
	isValidCA := x509.NewCertPool().AppendCertsFromPEM(config.CAData)
	_, pairErr := tls.X509KeyPair(config.CertData, config.KeyData)
	hasBadPair := len(config.CertData) > 0 && pairErr != nil
	return faultsOf([]rule{
		{hasCA && config.Insecure, `"certificate-authority-data" contradicts "insecure-skip-tls-verify"`},
		{hasCA && !isValidCA, `"certificate-authority-data" holds no PEM certificate` + redacted},
		{hasBadPair, `"client-certificate-data" and "client-key-data" are not a PEM certificate and its key`},
	})
}

// transportFault returns an error if the user's credentials would go unused, because the server is
// http://. That is no reason to refuse the kubeconfig, as the server may be kubectl proxy.
func (f file) transportFault() error {
	cluster, user := f.current()
	if field := credentialOf(user); field != "" && isURL(cluster.Server, "http") {
		return fmt.Errorf("its user has %q, but its server is http://, to which no credentials are sent", field)
	}
	return nil
}

// credentialOf returns the name of a field by which user signs in, or "" if user is anonymous.
func credentialOf(user *api.AuthInfo) string {
	switch {
	case user.Token != "" || user.TokenFile != "":
		return "token"
	case user.ClientCertificate != "" || len(user.ClientCertificateData) > 0:
		return "client-certificate-data"
	case user.Username != "":
		return "username"
	case user.Exec != nil:
		return "exec"
	case user.AuthProvider != nil:
		return "auth-provider"
	}
	return ""
}
