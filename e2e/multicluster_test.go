package e2e

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

const (
	multiclusterExample = "examples/multicluster"
	multiclusterDeploy  = multiclusterExample + "/deploy/"
	hubNamespace        = "tenure-clusters"
	kubeconfigManifest  = `
apiVersion: v1
kind: Secret
metadata: {name: %s, labels: {example.com/cluster: %q}}
data: {kubeconfig: %s}`
)

// A multiclusterRun is the example's process, with the shared server as its hub.
type multiclusterRun struct {
	*testing.T
	*testcluster.Process
	id          string // the label value of its tenants
	fleet       string // the label value of its Secrets, if that is not the default
	credentials []string
}

// join writes a Secret with a new token for cluster, behind a new proxy.
func (r *multiclusterRun) join(
	name string, cluster *testcluster.Cluster, exec *clientcmdapi.ExecConfig,
) *testcluster.Proxy {
	r.Helper()
	must(r.T, cluster.ApplyFile(r.Context(), "", multiclusterDeploy+"member.yaml"))
	account, err := cluster.Account(r.Context(), "tenure-system", "tenure-member")
	must(r.T, err)
	proxy := newProxy(r.T, cluster)
	file := testcluster.KubeconfigOf(proxy.Config(account.Config))
	file.AuthInfos["test"].Exec = exec
	content, err := clientcmd.Write(file)
	must(r.T, err)
	encoded := base64.StdEncoding.EncodeToString(content)
	r.credentials = append(r.credentials, account.Config.BearerToken, encoded)
	must(r.T, shared.Apply(r.Context(), hubNamespace,
		fmt.Sprintf(kubeconfigManifest, name, cmp.Or(r.fleet, "true"), encoded)))
	// The test may have deleted the Secret already.
	r.Cleanup(func() { _ = r.leave(name) })
	return proxy
}

func (r *multiclusterRun) leave(name string) error {
	return shared.Client.CoreV1().Secrets(hubNamespace).
		Delete(context.WithoutCancel(r.Context()), name, metav1.DeleteOptions{})
}

func (r *multiclusterRun) tenant(cluster *testcluster.Cluster, namespace, configMap string) {
	r.Helper()
	_, err := cluster.CreateNamespace(r.Context(), namespace, map[string]string{tenantLabel: r.id})
	must(r.T, err)
	must(r.T, cluster.ApplyFile(r.Context(), namespace, multiclusterDeploy+"tenant.yaml"))
	r.put(cluster, namespace, configMap)
}

func (r *multiclusterRun) put(cluster *testcluster.Cluster, namespace, name string) {
	r.Helper()
	must(r.T, cluster.Apply(r.Context(), namespace, "{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}}"))
}

func (r *multiclusterRun) start(flags ...string) {
	r.Helper()
	account, err := shared.Account(r.Context(), hubNamespace, "tenure-hub")
	must(r.T, err)
	path, err := shared.Kubeconfig(account.Config)
	must(r.T, err)
	flags = append(flags, "-kubeconfig", path, "-selector", tenantLabel+"="+r.id)
	r.Process = runProgram(r.T, multiclusterExample, flags...)
}

func (r *multiclusterRun) await(pattern string) {
	r.Helper()
	awaitOutput(r.T, r.Process, pattern)
}

// logOf returns a function that waits until the tenant's whole log is the lines
// of all its calls so far.
func (r *multiclusterRun) logOf(tenant string) func(next ...string) {
	line := regexp.MustCompile(`msg=(\w+) tenant=` + tenant + `( .*)?\n`)
	var want []string
	return func(next ...string) {
		r.Helper()
		want = append(want, next...)
		eventually(r.T, func() error {
			var got []string
			for _, match := range line.FindAllStringSubmatch(r.Output(), -1) {
				got = append(got, match[1]+match[2])
			}
			return differ("log of "+tenant, want, got)
		})
	}
}

func TestMulticlusterExampleFollowsSecretsAndLabels(t *testing.T) {
	t.Parallel()
	const added, left, removed = "configmap event=Added name=", "configmap event=LeftScope name=", "stop cause=removed"
	ctx, east := t.Context(), shared
	west := startCluster(t)
	must(t, shared.ApplyFile(ctx, "", multiclusterDeploy+"hub.yaml"))

	r, ns, other := &multiclusterRun{T: t, id: shared.Name("program")}, shared.Name("tenant"), shared.Name("tenant")
	r.tenant(east, ns, "e")
	r.tenant(west, ns, "w")
	r.tenant(west, other, "o")
	eastProxy, westProxy := r.join("east", east, nil), r.join("west", west, nil)
	must(t, r.join("dead", west, nil).Set(testcluster.Refuse))
	silent := r.join("silent", west, nil)
	must(t, silent.Set(testcluster.Stall))
	r.start()

	t.Log("one name runs apart in two clusters, beside clusters that do not answer")
	inEast, inWest, otherInWest := r.logOf("east/"+ns), r.logOf("west/"+ns), r.logOf("west/"+other)
	inEast("start", added+"e")
	inWest("start", added+"w")
	otherInWest("start", added+"o")
	r.await(`msg=ready\n`)
	r.await(hubNamespace + `/dead.*connection refused`)

	t.Log("a cluster that answers late is served")
	must(t, silent.Set(testcluster.Pass))
	inSilent := r.logOf("silent/" + other)
	inSilent("start", added+"o")

	t.Log("unlabelling stops the name in one cluster")
	must(t, east.Unlabel(ctx, ns, tenantLabel))
	inEast(left+"e", removed)
	eventually(t, func() error { return differ("open watches", 0, eastProxy.OpenWatches(ns)) })
	inWest()
	must(t, east.Label(ctx, ns, tenantLabel, r.id))
	inEast("start", added+"e")

	t.Log("a new kubeconfig is a handover, and the old one's connections close")
	rotated := r.join("west", west, nil)
	inWest(left+"w", "stop cause=restarted", "start", added+"w")
	otherInWest(left+"o", "stop cause=restarted", "start", added+"o")
	awaitNoConnections(t, westProxy)
	eventually(t, func() error { return differ("open watches", 1, rotated.OpenWatches(ns)) })

	t.Log("an exec plugin is refused")
	const password = "plugin-password"
	marker := t.TempDir() + "/ran"
	refused := r.join("plugin", west, &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: "touch", Args: []string{marker}, Env: []clientcmdapi.ExecEnvVar{{Name: "PASSWORD", Value: password}},
	})
	r.await(hubNamespace + `/plugin.*exec plugin is refused`)

	t.Log("deleting a Secret removes its tenants alone")
	must(t, r.leave("west"))
	inWest(left+"w", removed)
	otherInWest(left+"o", removed)
	awaitNoConnections(t, rotated)
	r.put(east, ns, "later")
	inEast(added + "later")

	must(t, differ("ports", nil, listeningPorts(t, r.Process)))
	must(t, r.Stop(syscall.SIGTERM))
	inEast("stop cause=shutdown")
	inSilent("stop cause=shutdown")
	inWest()
	must(t, differ("requests with the refused kubeconfig", 0, len(refused.Requests())))
	if _, err := os.Stat(marker); !os.IsNotExist(err) {
		t.Errorf("the plugin ran: %v", err)
	}
	for _, credential := range append(r.credentials, password) {
		if strings.Contains(r.Output(), credential) {
			t.Errorf("the output holds the credential %q", credential)
		}
	}
}

// A fleetTool writes Secrets as Cluster API, Istio or Argo CD does.
type fleetTool struct {
	cluster, label string // the cluster's name in the log, and the label that its Secrets share
	secretType     corev1.SecretType
	secret         string
	entries        func(config *rest.Config, kubeconfig string) map[string]string
	neighbours     map[string]map[string]string // the entries of each, by its name
}

//nolint:gosec // these are the names of Secrets, and no credentials
func fleetTools() map[string]fleetTool {
	return map[string]fleetTool{
		"cluster-api": {
			cluster: "north-kubeconfig", secret: "north-kubeconfig",
			label: "cluster.x-k8s.io/cluster-name=north", secretType: "cluster.x-k8s.io/secret",
			entries: func(_ *rest.Config, kubeconfig string) map[string]string {
				return map[string]string{"value": kubeconfig}
			},
			neighbours: map[string]map[string]string{
				"north-ca":         {"tls.crt": "x", "tls.key": "y"},
				"north-md-0-x7k2p": {"value": "#cloud-config", "format": "cloud-config"},
			},
		},
		"istio": {
			cluster: "istio-remote-secret-north/north", secret: "istio-remote-secret-north", label: "istio/multiCluster=true",
			entries: func(_ *rest.Config, kubeconfig string) map[string]string {
				return map[string]string{"north": kubeconfig}
			},
		},
		"argo-cd": {
			cluster: "cluster-north", secret: "cluster-north", label: "argocd.argoproj.io/secret-type=cluster",
			entries: func(config *rest.Config, _ string) map[string]string {
				return map[string]string{"name": "north", "server": config.Host, "config": fmt.Sprintf(
					`{"bearerToken": %q, "tlsClientConfig": {"insecure": false, "caData": %q}}`,
					config.BearerToken, base64.StdEncoding.EncodeToString(config.CAData))}
			},
			neighbours: map[string]map[string]string{
				"in-cluster": {
					"server": "https://kubernetes.default.svc",
					"config": `{"tlsClientConfig": {"insecure": false}}`,
				},
			},
		},
	}
}

func (r *multiclusterRun) write(tool fleetTool, name string, entries map[string]string) {
	r.Helper()
	set, err := labels.ConvertSelectorToLabelsMap(tool.label)
	must(r.T, err)
	manifest, err := json.Marshal(corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set},
		Type:       tool.secretType,
		StringData: entries,
	})
	must(r.T, err)
	must(r.T, shared.Apply(r.Context(), hubNamespace, string(manifest)))
	// The test may have deleted the Secret already.
	r.Cleanup(func() { _ = r.leave(name) })
}

// enrol writes the tool's Secret with a new token.
func (r *multiclusterRun) enrol(tool fleetTool) {
	r.Helper()
	member, err := shared.Account(r.Context(), "tenure-system", "tenure-member")
	must(r.T, err)
	content := kubeconfigText(r.T, member.Config)
	r.write(tool, tool.secret, tool.entries(member.Config, string(content)))
}

func (r *multiclusterRun) awaitPage(path, want string) {
	r.Helper()
	address := regexp.MustCompile(`msg=status address=(\S+)`).FindStringSubmatch(r.Output())[1]
	awaitPage(r.T, "http://"+address+path, regexp.QuoteMeta(want))
}

func TestMulticlusterExampleReadsTheSecretsOfOtherTools(t *testing.T) {
	t.Parallel()
	const added, left = "configmap event=Added name=", "configmap event=LeftScope name="
	must(t, shared.ApplyFile(t.Context(), "", multiclusterDeploy+"hub.yaml"))
	must(t, shared.ApplyFile(t.Context(), "", multiclusterDeploy+"member.yaml"))
	for format, tool := range fleetTools() {
		t.Run(format, func(t *testing.T) {
			r, ns := &multiclusterRun{T: t, id: shared.Name("program")}, shared.Name("tenant")
			r.tenant(shared, ns, "web")
			r.enrol(tool)
			for name, entries := range tool.neighbours {
				r.write(tool, name, entries)
			}
			r.start("-format", format, "-rotate-in-place", "-status", "127.0.0.1:0")
			expectLog := r.logOf(tool.cluster + "/" + ns)
			expectLog("start", added+"web")
			r.await(`msg=ready\n`)
			r.awaitPage("/status", tool.cluster)
			r.awaitPage("/metrics", `tenure_keys{phase="Active"} 1`)

			t.Log("a new token stops nothing, and the Secret's deletion stops the tenant")
			r.enrol(tool)
			must(t, r.leave(tool.secret))
			expectLog(left+"web", "stop cause=removed")
			must(t, r.Stop(syscall.SIGTERM))
			for name := range tool.neighbours {
				must(t, differ("whether the log names "+name, false, strings.Contains(r.Output(), name)))
			}
		})
	}
}

func awaitNoConnections(t *testing.T, proxy *testcluster.Proxy) {
	t.Helper()
	eventually(t, func() error {
		open, _ := proxy.Connections()
		return differ("open connections", 0, open)
	})
}
