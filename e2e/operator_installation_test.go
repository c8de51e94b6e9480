package e2e

import (
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	kustomizetypes "sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

const (
	operatorDeploy = operatorExample + "/deploy"
	// accountFolder is where the kubelet puts a pod's token and CA.
	accountFolder = "/var/run/secrets/kubernetes.io/serviceaccount"
	recordLabel   = "tenure.github.io/tenure-record"
)

// kustomizing keeps builds apart, because each sets kustomize's global schema.
var kustomizing sync.Mutex

// An installation is what kustomize has built from the example operator's manifests, once it has
// been applied. No kubelet runs, so it also plays that part: a process gets the Deployment's flags,
// account and kubeconfig.
type installation struct {
	cluster *testcluster.Cluster
	// id is the value of tenantLabel on its tenants. It is empty for the base, which has its own label.
	id string
	// The account's name is also that of each tenant's binding.
	namespace, account string

	objects       resmap.ResMap
	pod           corev1.PodSpec
	tenantBinding string
}

// installBase applies the base as it is shipped. Only one test of a cluster may run it.
func installBase(t *testing.T, cluster *testcluster.Cluster) *installation {
	t.Helper()
	return installFrom(t, cluster, copyManifests(t, cluster, "my-"), "base", "tenant")
}

// install applies the shipped overlay with the given components, and with id in its namespace and
// its prefix. So no test has the rights of another.
func install(t *testing.T, cluster *testcluster.Cluster, id string, components ...string) *installation {
	t.Helper()
	files := copyManifests(t, cluster, id+"-")
	const file = "/overlay/kustomization.yaml"
	text, err := files.ReadFile(file)
	must(t, err)
	var overlay kustomizetypes.Kustomization
	must(t, yaml.UnmarshalStrict(text, &overlay))
	overlay.Components = nil
	for _, component := range components {
		overlay.Components = append(overlay.Components, "../components/"+component)
	}
	text, err = yaml.Marshal(overlay)
	must(t, err)
	must(t, files.WriteFile(file, text))
	in := installFrom(t, cluster, files, "overlay", "overlay/tenant")
	in.id = id
	return in
}

// copyManifests reads the manifests into memory, with prefix in place of the overlay's "my-".
func copyManifests(t *testing.T, cluster *testcluster.Cluster, prefix string) filesys.FileSystem {
	t.Helper()
	shipped, files := os.DirFS(cluster.Path(operatorDeploy)), filesys.MakeFsInMemory()
	must(t, fs.WalkDir(shipped, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(shipped, name)
		if err != nil {
			return err
		}
		return files.WriteFile("/"+name, []byte(strings.ReplaceAll(string(text), "my-", prefix)))
	}))
	return files
}

func installFrom(
	t *testing.T, cluster *testcluster.Cluster, files filesys.FileSystem, operator, tenant string,
) *installation {
	t.Helper()
	objects, manifest := kustomize(t, files, operator)
	must(t, cluster.Apply(t.Context(), "", manifest))
	in := &installation{cluster: cluster, objects: objects}
	deployments := built[appsv1.Deployment](t, objects, "Deployment")
	must(t, differ("Deployments", 1, len(deployments)))
	in.pod = deployments[0].Spec.Template.Spec
	in.namespace = deployments[0].Namespace
	in.account = in.pod.ServiceAccountName

	objects, in.tenantBinding = kustomize(t, files, tenant)
	must(t, differ("objects of a tenant", 1, objects.Size()))
	return in
}

// kustomize builds a folder, in the order that kubectl gives the objects.
func kustomize(t *testing.T, files filesys.FileSystem, folder string) (objects resmap.ResMap, manifest string) {
	t.Helper()
	kustomizing.Lock()
	defer kustomizing.Unlock()
	opts := krusty.MakeDefaultOptions()
	opts.Reorder = krusty.ReorderOptionLegacy
	objects, err := krusty.MakeKustomizer(opts).Run(files, "/"+folder)
	must(t, err)
	text, err := objects.AsYaml()
	must(t, err)
	return objects, string(text)
}

// built decodes the objects of some kinds.
func built[T any](t *testing.T, objects resmap.ResMap, kinds ...string) (found []T) {
	t.Helper()
	for _, obj := range objects.Resources() {
		if slices.Contains(kinds, obj.GetKind()) {
			var decoded T
			must(t, yaml.Unmarshal([]byte(obj.MustYaml()), &decoded))
			found = append(found, decoded)
		}
	}
	return found
}

// grant applies the one RoleBinding that a tenant needs.
func (in *installation) grant(ctx context.Context, namespace string) error {
	return in.cluster.Apply(ctx, namespace, in.tenantBinding)
}

// records lists the operator's records, and not the other ConfigMaps in its namespace.
func (in *installation) records(ctx context.Context) (*corev1.ConfigMapList, error) {
	return in.cluster.Client.CoreV1().ConfigMaps(in.namespace).List(ctx, metav1.ListOptions{LabelSelector: recordLabel})
}

// flags returns those of the Deployment for a process that talks to proxy. It leaves out the
// addresses to listen on, which are fixed ports on every interface.
func (in *installation) flags(t *testing.T, proxy *testcluster.Proxy) (flags []string) {
	t.Helper()
	for _, arg := range in.args() {
		name, value, _ := strings.Cut(arg, "=")
		switch name {
		case "-probes", "-metrics":
			continue
		case "-kubeconfig":
			flags = append(flags, name, in.localKubeconfig(t, in.mounted(t, value), proxy))
		default:
			flags = append(flags, arg)
		}
	}
	if in.id != "" {
		flags = append(flags, "-selector", tenantLabel+"="+in.id)
	}
	return flags
}

// args expands the variables in the container's arguments, as the kubelet does.
func (in *installation) args() (args []string) {
	container := in.pod.Containers[0]
	fields := map[string]string{"metadata.namespace": in.namespace, "spec.serviceAccountName": in.account}
	for _, arg := range container.Args {
		for _, variable := range container.Env {
			value := variable.Value
			if from := variable.ValueFrom; from != nil && from.FieldRef != nil {
				value = fields[from.FieldRef.FieldPath]
			}
			arg = strings.ReplaceAll(arg, "$("+variable.Name+")", value)
		}
		args = append(args, arg)
	}
	return args
}

// mounted returns what the container would read from file.
func (in *installation) mounted(t *testing.T, file string) []byte {
	t.Helper()
	for _, mount := range in.pod.Containers[0].VolumeMounts {
		for _, volume := range in.pod.Volumes {
			if mount.MountPath == path.Dir(file) && volume.Name == mount.Name {
				configMap, err := in.cluster.Client.CoreV1().ConfigMaps(in.namespace).
					Get(t.Context(), volume.ConfigMap.Name, metav1.GetOptions{})
				must(t, err)
				return []byte(configMap.Data[path.Base(file)])
			}
		}
	}
	t.Fatalf("the Deployment mounts nothing at %s", file)
	return nil
}

// localKubeconfig writes a copy of the pod's kubeconfig, whose server is proxy and whose
// account folder is a temporary one. It returns the copy's path.
func (in *installation) localKubeconfig(t *testing.T, shipped []byte, proxy *testcluster.Proxy) string {
	t.Helper()
	account, err := in.cluster.Account(t.Context(), in.namespace, in.account)
	must(t, err)
	config, dir := proxy.Config(account.Config), t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "token"), []byte(config.BearerToken), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "ca.crt"), config.CAData, 0o600))

	kubeconfig, err := clientcmd.Load([]byte(strings.ReplaceAll(string(shipped), accountFolder, dir)))
	must(t, err)
	for _, cluster := range kubeconfig.Clusters {
		cluster.Server = config.Host
	}
	file := filepath.Join(dir, "kubeconfig")
	must(t, clientcmd.WriteToFile(*kubeconfig, file))
	return file
}
