package kubeconfig

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A Format says which tool has written the Secrets. Without one, each Secret that matches
// holds one kubeconfig, in the entry that Options.Key names.
type Format string

const (
	// ClusterAPI reads the entry "value" of each Secret named <cluster>-kubeconfig. It
	// skips a cluster's other Secrets, which have the same label: certificates, bootstrap
	// data, and the kubeconfig that some providers write for users.
	ClusterAPI Format = "cluster-api"
	// Istio reads remote Secrets. Each entry is a cluster, and is its key's Entry.
	Istio Format = "istio"
	// ArgoCD reads the entries "server" and "config" of cluster Secrets. It skips Argo CD's
	// other types of Secret, and its own cluster unless the Secret has a token or password
	// for it. execProviderConfig and awsAuthConfig are exec plugins.
	ArgoCD Format = "argo-cd"
)

const (
	clusterAPILabel = "cluster.x-k8s.io/cluster-name"
	clusterAPIEntry = "value"
	istioLabel      = "istio/multiCluster"
	argoLabel       = "argocd.argoproj.io/secret-type"
)

// selector returns the selector of the tool's own Secrets.
func (f Format) selector() (string, error) {
	switch f {
	case "":
		return "", nil
	case ClusterAPI:
		return clusterAPILabel, nil
	case Istio:
		return istioLabel + "=true", nil
	case ArgoCD:
		return argoLabel + "=cluster", nil
	}
	return "", fmt.Errorf("Options.Format is %q, but must be empty, %q, %q or %q", f, ClusterAPI, Istio, ArgoCD)
}

// An entry is what a Secret says of one cluster: a kubeconfig, or why it has none.
type entry struct {
	kubeconfig []byte
	err        error
}

// entriesOf returns a Secret's clusters by their Entry, and none for one that is skipped.
func (o Options) entriesOf(secret *corev1.Secret) map[string]entry {
	switch o.Format {
	case ClusterAPI:
		if !isClusterAPIKubeconfig(secret) {
			return nil
		}
		return map[string]entry{"": o.read(secret, clusterAPIEntry)}
	case Istio:
		return istioEntries(secret)
	case ArgoCD:
		return o.argoEntries(secret)
	}
	return map[string]entry{"": o.read(secret, o.Key)}
}

// isClusterAPIKubeconfig reports whether secret is the one of its cluster's Secrets that holds the
// administrator's kubeconfig.
func isClusterAPIKubeconfig(secret *corev1.Secret) bool {
	cluster, isKubeconfig := strings.CutSuffix(secret.Name, "-kubeconfig")
	if !isKubeconfig || hasOtherValue(secret, clusterAPILabel, cluster) {
		return false
	}
	// The providers for EKS and GKE label a user's kubeconfig as if it were that of a cluster
	// named <cluster>-user. What gives it away is that it signs in through a plugin.
	return !strings.HasSuffix(cluster, "-user") || !usesPlugin(secret.Data[clusterAPIEntry])
}

// usesPlugin reports whether a valid kubeconfig's current user has an exec plugin or an auth
// provider.
func usesPlugin(kubeconfig []byte) bool {
	file, err := decode(kubeconfig)
	if err != nil {
		return false
	}
	_, user := file.current()
	return user.Exec != nil || user.AuthProvider != nil
}

func istioEntries(secret *corev1.Secret) map[string]entry {
	if hasOtherValue(secret, istioLabel, "true") {
		return nil
	}
	if len(secret.Data) == 0 {
		err := fmt.Errorf("it has no entries, and the format %q needs one for each cluster", Istio)
		return map[string]entry{"": {err: err}}
	}
	entries := make(map[string]entry, len(secret.Data))
	for name, kubeconfig := range secret.Data {
		entries[name] = entry{kubeconfig: kubeconfig}
	}
	return entries
}

// hasOtherValue reports whether secret has the label with some other value. A Secret without the
// label is not skipped, because the user's own selector must have chosen it.
func hasOtherValue(secret *corev1.Secret, label, value string) bool {
	found, has := secret.Labels[label]
	return has && found != value
}

// read returns the kubeconfig in the named entry of secret.
func (o Options) read(secret *corev1.Secret, name string) entry {
	if len(secret.Data[name]) == 0 {
		return entry{err: o.missing(secret, name)}
	}
	return entry{kubeconfig: secret.Data[name]}
}

// missing returns the error for a Secret that lacks an entry. It names the entries that the Secret
// has, and the option that would probably read it.
func (o Options) missing(secret *corev1.Secret, name string) error {
	const shown = 8
	names := slices.Sorted(maps.Keys(secret.Data))
	has := fmt.Sprintf("the entries %.64q", names[:min(shown, len(names))])
	switch {
	case len(names) == 0:
		has = "no entries"
	case len(names) > shown:
		has += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	likely := likelyFormat(secret)
	hasOtherEntry := slices.ContainsFunc(names, func(other string) bool { return other != name })
	hint := ""
	switch {
	case likely != "" && likely != o.Format:
		hint = fmt.Sprintf("; for a Secret like this, set Options.Format to %q", likely)
	case o.Format == "" && hasOtherEntry:
		hint = "; Options.Key names the one to read"
	}
	return fmt.Errorf("its entry %q is missing or empty, and it has %s%s", name, has, hint)
}

// likelyFormat guesses which tool has written secret. It returns "" if none seems to have.
func likelyFormat(secret *corev1.Secret) Format {
	hasLabel := func(label string) bool { return secret.Labels[label] != "" }
	hasEntry := func(name string) bool { return len(secret.Data[name]) > 0 }
	switch {
	case hasLabel(istioLabel), strings.HasPrefix(secret.Name, "istio-remote-secret-"):
		return Istio
	case hasLabel(argoLabel), hasEntry("server") && hasEntry("config"):
		return ArgoCD
	case hasLabel(clusterAPILabel), hasEntry(clusterAPIEntry) && strings.HasSuffix(secret.Name, "-kubeconfig"):
		return ClusterAPI
	}
	return ""
}
