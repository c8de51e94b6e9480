package kubeconfig

import (
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd/api"
)

// These fields of client-go's types make the program read no file and run nothing.
const (
	harmlessInCluster = "Server TLSServerName InsecureSkipTLSVerify CertificateAuthorityData ProxyURL DisableCompression"
	harmlessInUser    = "ClientCertificateData ClientKeyData Token Username Password Impersonate ImpersonateUID ImpersonateGroups ImpersonateUserExtra"
	harmlessInContext = "Cluster AuthInfo Namespace"
	harmlessAnywhere  = "LocationOfOrigin Extensions"
)

// vet looks at every user, cluster and context, used or not, and returns their faults.
func (o Options) vet(file *api.Config) []string {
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
			faults["a server must be an http or https URL with a host, and without credentials or a query"] = true
		}
		if cluster.ProxyURL != "" && !isURL(cluster.ProxyURL, "http", "https", "socks5") {
			faults["a proxy-url must be an http, https or socks5 URL"] = true
		}
	}
	return slices.Sorted(maps.Keys(faults))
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

// hasHost is false of a port alone, which Go would dial on this machine, of a scheme that is given
// twice, and of a placeholder.
func hasHost(u *url.URL) bool {
	return u.Hostname() != "" && !strings.HasSuffix(u.Host, ":") && !strings.ContainsAny(u.Host, "<>$")
}

func isURL(text string, schemes ...string) bool {
	parsed, err := url.Parse(text)
	return err == nil && hasHost(parsed) && slices.Contains(schemes, parsed.Scheme)
}
