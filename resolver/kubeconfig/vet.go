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
	harmlessInCluster = "Server TLSServerName InsecureSkipTLSVerify CertificateAuthorityData " +
		"ProxyURL DisableCompression"
	harmlessInUser = "ClientCertificateData ClientKeyData Token Username Password " +
		"Impersonate ImpersonateUID ImpersonateGroups ImpersonateUserExtra"
	harmlessInContext = "Cluster AuthInfo Namespace"
	harmlessAnywhere  = "LocationOfOrigin Extensions"
)

// vet returns the reasons why a kubeconfig is not safe to use with these Options. It looks at every
// user, cluster and context, used or not.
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

// vetFields adds a fault for every field of part that is set, and is neither harmless nor allowed
// by o. So a field that a later client-go adds is refused. harmless has names with spaces between.
func vetFields[T any](o Options, part *T, harmless string, faults map[string]bool) {
	fields := reflect.ValueOf(part).Elem()
	harmlessNames := strings.Fields(harmless + " " + harmlessAnywhere)
	for i := range fields.NumField() {
		name := fields.Type().Field(i).Name
		if fields.Field(i).IsZero() || slices.Contains(harmlessNames, name) {
			continue
		}
		if allowed, fault := o.allows(name); !allowed {
			faults[fault] = true
		}
	}
}

// allows reports whether o accepts a field that is not harmless, and gives the fault to show if not.
func (o Options) allows(field string) (allowed bool, fault string) {
	switch field {
	case "Exec":
		return o.AllowExec, "an exec plugin is refused without Options.AllowExec"
	case "AuthProvider":
		return o.AllowAuthProviders, "an auth provider is refused without Options.AllowAuthProviders"
	case "TokenFile", "ClientCertificate", "ClientKey", "CertificateAuthority":
		return o.AllowFiles, "a file path is refused without Options.AllowFiles"
	}
	return false, "the field " + field + " is not known to be safe, and is refused"
}

// hasHost reports whether u names a real host. It does not if u has only a port, which Go would
// dial on this machine, or has its scheme twice, or has a placeholder.
func hasHost(u *url.URL) bool {
	return u.Hostname() != "" && !strings.HasSuffix(u.Host, ":") && !strings.ContainsAny(u.Host, "<>$")
}

// isURL reports whether text is a URL with a host, and with one of the schemes.
func isURL(text string, schemes ...string) bool {
	parsed, err := url.Parse(text)
	return err == nil && hasHost(parsed) && slices.Contains(schemes, parsed.Scheme)
}
