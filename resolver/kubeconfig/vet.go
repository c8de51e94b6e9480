package kubeconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"
)

// These fields of client-go's types make the program read no file and run nothing.
const (
	harmlessInCluster = "Server TLSServerName InsecureSkipTLSVerify CertificateAuthorityData ProxyURL DisableCompression"
	harmlessInUser    = "ClientCertificateData ClientKeyData Token Username Password Impersonate ImpersonateUID ImpersonateGroups ImpersonateUserExtra"
	harmlessInContext = "Cluster AuthInfo Namespace"
	harmlessAnywhere  = "LocationOfOrigin Extensions"
)

// vet looks at every user, cluster and context, used or not.
func (o Options) vet(file *api.Config) error {
	faults := map[string]bool{}
	for _, user := range file.AuthInfos {
		vetFields(o, user, harmlessInUser, faults)
	}
	for _, context := range file.Contexts {
		vetFields(o, context, harmlessInContext, faults)
	}
	for _, cluster := range file.Clusters {
		vetFields(o, cluster, harmlessInCluster, faults)
		// The error of every failed request quotes the server's URL.
		if !isURL(cluster.Server, "http", "https") || strings.ContainsAny(cluster.Server, "@?# ") {
			faults["a server must be an http or https URL without credentials or a query"] = true
		}
		if cluster.ProxyURL != "" && !isURL(cluster.ProxyURL, "http", "https", "socks5") {
			faults["a proxy-url must be an http, https or socks5 URL"] = true
		}
	}
	if len(faults) == 0 {
		return nil
	}
	return errors.New(strings.Join(slices.Sorted(maps.Keys(faults)), "; "))
}

// vetFields refuses every field that is set and is not known to be allowed, so that a
// later client-go cannot let a new one through.
func vetFields[T any](o Options, part *T, harmless string, faults map[string]bool) {
	fields, allowed := reflect.ValueOf(part).Elem(), strings.Fields(harmless+" "+harmlessAnywhere)
	for i := range fields.NumField() {
		name, fault := fields.Type().Field(i).Name, ""
		if fields.Field(i).IsZero() || slices.Contains(allowed, name) {
			continue
		}
		var permitted bool
		switch name {
		case "Exec":
			permitted, fault = o.AllowExec, "an exec plugin is refused without Options.AllowExec"
		case "AuthProvider":
			permitted, fault = o.AllowAuthProviders, "an auth provider is refused without Options.AllowAuthProviders"
		case "TokenFile", "ClientCertificate", "ClientKey", "CertificateAuthority":
			permitted, fault = o.AllowFiles, "a file path is refused without Options.AllowFiles"
		default:
			fault = "the field " + name + " is not known to be safe, and is refused"
		}
		if !permitted {
			faults[fault] = true
		}
	}
}

func isURL(text string, schemes ...string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && slices.Contains(schemes, parsed.Scheme)
}

// checkCredentials refuses a kubeconfig whose credentials client-go would not find.
func checkCredentials(kubeconfig []byte, file *api.Config) error {
	user := file.Contexts[file.CurrentContext].AuthInfo
	if credentialOf(file.AuthInfos[user]) != "" {
		return nil
	}
	if field := strayCredential(kubeconfig, user); field != "" {
		return fmt.Errorf("its user has no credentials, and the field %q is misspelt or wrongly indented", field)
	}
	return nil
}

// checkTransport is no reason to refuse a kubeconfig, as the server may be kubectl proxy.
// parse must have accepted it.
func checkTransport(kubeconfig []byte) error {
	file, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil //nolint:nilerr // parse reports it, without a credential
	}
	current := file.Contexts[file.CurrentContext]
	if field := credentialOf(file.AuthInfos[current.AuthInfo]); field != "" && isURL(file.Clusters[current.Cluster].Server, "http") {
		return fmt.Errorf("its user has %q, but its server is http://, to which no credentials are sent", field)
	}
	return nil
}

func credentialOf(user *api.AuthInfo) string {
	switch {
	case user == nil:
	case user.Token != "" || user.TokenFile != "":
		return "token"
	case user.ClientCertificate != "" || len(user.ClientCertificateData) > 0:
		return "client-certificate"
	case user.Username != "":
		return "username"
	case user.Exec != nil:
		return "exec"
	case user.AuthProvider != nil:
		return "auth-provider"
	}
	return ""
}

// strayCredential returns the right name of a credential that is at the top level of
// kubeconfig, or in user's entry.
func strayCredential(kubeconfig []byte, user string) string {
	type fields map[string]json.RawMessage
	var top fields
	var entries []fields
	_ = errors.Join(yaml.Unmarshal(kubeconfig, &top), json.Unmarshal(top["users"], &entries)) // what has another shape holds none
	places := []fields{top}
	for _, entry := range entries {
		var name string
		var inside fields
		if json.Unmarshal(entry["name"], &name) != nil || name == user {
			_ = json.Unmarshal(entry["user"], &inside)
			places = append(places, entry, inside)
		}
	}
	bare := strings.NewReplacer("-", "", "_", "").Replace
	for _, field := range []string{"token", "tokenFile", "client-certificate", "client-certificate-data", "username", "exec", "auth-provider"} {
		for _, place := range places {
			for key, value := range place {
				if strings.EqualFold(bare(key), bare(field)) && string(value) != `""` && string(value) != "null" {
					return field
				}
			}
		}
	}
	return ""
}
