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

// checkCredentials refuses a kubeconfig whose credentials client-go would drop in silence.
func checkCredentials(kubeconfig []byte, file *api.Config) error {
	current := file.Contexts[file.CurrentContext]
	if field := credentialOf(file.AuthInfos[current.AuthInfo]); field != "" {
		if server, err := url.Parse(file.Clusters[current.Cluster].Server); err == nil && server.Scheme == "http" {
			return fmt.Errorf("its user has %q, but its server is http://, to which no credentials are sent", field)
		}
		return nil
	}
	document, err := yaml.YAMLToJSON(kubeconfig)
	if field := strayCredential(document, current.AuthInfo, false); err == nil && field != "" {
		return fmt.Errorf("its user has no credentials, and the field %q is misspelt or wrongly indented", field)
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

// strayCredential returns the right name of a credential that is anywhere in document,
// but for extensions and other users.
func strayCredential(document json.RawMessage, user string, isUser bool) string {
	var items []json.RawMessage
	if json.Unmarshal(document, &items) == nil {
		for _, item := range items {
			if field := strayCredential(item, user, isUser); field != "" {
				return field
			}
		}
	}
	var fields map[string]json.RawMessage
	var name string
	if json.Unmarshal(document, &fields) != nil || isUser && json.Unmarshal(fields["name"], &name) == nil && name != user {
		return ""
	}
	bare := strings.NewReplacer("-", "", "_", "").Replace
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if value := string(fields[key]); key == "extensions" || value == `""` || value == "null" {
			continue
		}
		for _, field := range []string{"token", "tokenFile", "client-certificate", "client-certificate-data", "username", "exec", "auth-provider"} {
			if strings.EqualFold(bare(key), bare(field)) {
				return field
			}
		}
		if field := strayCredential(fields[key], user, key == "users"); field != "" {
			return field
		}
	}
	return ""
}
