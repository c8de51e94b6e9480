package kubeconfig

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	v1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"k8s.io/utils/ptr"
)

// argoOwnServer is the address by which Argo CD names the cluster that it runs in.
const argoOwnServer = "https://kubernetes.default.svc"

// execExtension names the extension of a cluster that client-go passes to an exec plugin.
const execExtension = "client.authentication.k8s.io/exec"

// An argoConfig is the entry "config" of an Argo CD cluster Secret.
type argoConfig struct {
	BearerToken        *string   `json:"bearerToken"` // nil if it is not written
	Username           string    `json:"username"`
	Password           string    `json:"password"`
	TLS                argoTLS   `json:"tlsClientConfig"`
	AWS                *argoAWS  `json:"awsAuthConfig"`
	Exec               *argoExec `json:"execProviderConfig"`
	ProxyURL           string    `json:"proxyUrl"`
	DisableCompression bool      `json:"disableCompression"`
}

type argoTLS struct {
	Insecure   bool   `json:"insecure"`
	ServerName string `json:"serverName"`
	CAData     string `json:"caData"`
	CertData   string `json:"certData"`
	KeyData    string `json:"keyData"`
}

type argoAWS struct {
	ClusterName string `json:"clusterName"`
	RoleARN     string `json:"roleARN"`
	Profile     string `json:"profile"`
}

type argoExec struct {
	APIVersion         string               `json:"apiVersion"`
	Command            string               `json:"command"`
	Args               []string             `json:"args"`
	Env                map[string]string    `json:"env"`
	InstallHint        string               `json:"installHint"`
	ProvideClusterInfo bool                 `json:"provideClusterInfo"`
	Config             runtime.RawExtension `json:"config"`
}

// argoEntries is entriesOf for Argo CD. It turns the Secret into a kubeconfig, so that every check,
// the version and rotation are the same as for the other formats.
func (o Options) argoEntries(secret *corev1.Secret) map[string]entry {
	if hasOtherValue(secret, argoLabel, "cluster") {
		return nil
	}
	server := strings.TrimRight(strings.TrimSpace(string(secret.Data["server"])), "/")
	text := secret.Data["config"]
	var config argoConfig
	var err error
	if len(text) > 0 {
		err = unmarshalStrict(text, &config)
	}
	var found entry
	switch {
	case server == "":
		found.err = o.missing(secret, "server")
	case err != nil:
		found.err = fmt.Errorf(`its entry "config" is not valid: %w`, err)
	case server == argoOwnServer && !config.hasTokenOrPassword():
		// Argo CD would use its own service account. To use ours would be to read a local file.
		return nil
	case len(text) == 0:
		found.err = o.missing(secret, "config")
	default:
		found.kubeconfig, found.err = config.kubeconfig(server)
	}
	return map[string]entry{"": found}
}

func (c argoConfig) token() string { return ptr.Deref(c.BearerToken, "") }

func (c argoConfig) hasTokenOrPassword() bool { return c.token()+c.Username+c.Password != "" }

// kubeconfig returns, as JSON, the kubeconfig that connects to server as Argo CD would.
func (c argoConfig) kubeconfig(server string) ([]byte, error) {
	var faults []string
	pem := func(field, text string) []byte {
		data, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			faults = append(faults, notBase64("tlsClientConfig."+field))
		}
		return data
	}
	cluster := v1.Cluster{
		Server:                   server,
		ProxyURL:                 c.ProxyURL,
		DisableCompression:       c.DisableCompression,
		TLSServerName:            c.TLS.ServerName,
		InsecureSkipTLSVerify:    c.TLS.Insecure,
		CertificateAuthorityData: pem("caData", c.TLS.CAData),
	}
	user := v1.AuthInfo{
		ClientCertificateData: pem("certData", c.TLS.CertData),
		ClientKeyData:         pem("keyData", c.TLS.KeyData),
	}
	// The cases are in Argo CD's order of precedence.
	switch {
	case c.AWS != nil:
		user.Exec = c.AWS.plugin()
	case c.Exec != nil:
		user.Exec = c.Exec.plugin()
		if len(c.Exec.Config.Raw) > 0 {
			cluster.Extensions = []v1.NamedExtension{{Name: execExtension, Extension: c.Exec.Config}}
		}
	case c.BearerToken != nil && !c.hasTokenOrPassword() && c.TLS.CertData == "":
		faults = append(faults, `"bearerToken" is empty, and it has no other credentials`)
	default:
		user.Token = c.token()
		user.Username = c.Username
		user.Password = c.Password
	}
	if err := joinFaults(faults); err != nil {
		return nil, err
	}
	const name = "argo-cd"
	return json.Marshal(v1.Config{
		CurrentContext: name,
		Contexts:       []v1.NamedContext{{Name: name, Context: v1.Context{Cluster: name, AuthInfo: name}}},
		Clusters:       []v1.NamedCluster{{Name: name, Cluster: cluster}},
		AuthInfos:      []v1.NamedAuthInfo{{Name: name, AuthInfo: user}},
	})
}

// plugin returns the command that Argo CD itself runs for an EKS cluster.
func (a *argoAWS) plugin() *v1.ExecConfig {
	exec := argoExec{
		APIVersion: execV1beta1,
		Command:    "argocd-k8s-auth",
		Args:       []string{"aws", "--cluster-name", a.ClusterName},
	}
	if a.RoleARN != "" {
		exec.Args = append(exec.Args, "--role-arn", a.RoleARN)
	}
	if a.Profile != "" {
		exec.Args = append(exec.Args, "--profile", a.Profile)
	}
	return exec.plugin()
}

func (e *argoExec) plugin() *v1.ExecConfig {
	plugin := &v1.ExecConfig{
		APIVersion:         e.APIVersion,
		Command:            e.Command,
		Args:               e.Args,
		InstallHint:        e.InstallHint,
		ProvideClusterInfo: e.ProvideClusterInfo,
		InteractiveMode:    v1.NeverExecInteractiveMode,
	}
	// The variables are sorted, or the cluster's version would change by itself.
	for _, name := range slices.Sorted(maps.Keys(e.Env)) {
		plugin.Env = append(plugin.Env, v1.ExecEnvVar{Name: name, Value: e.Env[name]})
	}
	return plugin
}

// inFormatTerms rewrites an error about a kubeconfig, so that it gives the fields the names that
// they have in a Secret of the format f.
func (f Format) inFormatTerms(err error) error {
	if f != ArgoCD || err == nil {
		return err
	}
	return errors.New(strings.NewReplacer(
		`"token"`, `"bearerToken"`,
		`"certificate-authority-data"`, `"tlsClientConfig.caData"`,
		`"client-certificate-data"`, `"tlsClientConfig.certData"`,
		`"client-key-data"`, `"tlsClientConfig.keyData"`,
		`"insecure-skip-tls-verify"`, `"tlsClientConfig.insecure"`,
		`"exec.`, `"execProviderConfig.`,
		"proxy-url", "proxyUrl",
		"an exec plugin", `"execProviderConfig" or "awsAuthConfig" names a program to run, and an exec plugin`,
	).Replace(err.Error()))
}
