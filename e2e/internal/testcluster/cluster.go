// Package testcluster runs a real kube-apiserver and etcd on loopback, with RBAC on. It returns errors
// instead of taking a testing.TB, so that TestMain and benchmark programs can use it too.
//
// No controller runs unless asked for: no pod starts and no garbage is collected.
package testcluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// A Cluster is an API server of its own. Its methods are safe for concurrent
// use, except those that stop and start it.
type Cluster struct {
	// Admin may do anything, at any rate. It holds a client certificate, which
	// a Proxy cannot pass on; use an Account there.
	Admin *rest.Config
	// Client and Dynamic act as Admin.
	Client  *kubernetes.Clientset
	Dynamic *dynamic.DynamicClient

	env     *envtest.Environment
	applier client.Client
	assets  string // the folder of the servers' binaries
	root    string // the repository's folder
	dir     string // a temporary folder, which Stop deletes
	names   atomic.Int64
	builds  sync.Map // from a program's path to the function that builds it once
}

// Start runs the binaries in KUBEBUILDER_ASSETS, and installs Fission's CRDs: those in
// TENURE_FISSION_CRDS, or else the project's own. The working directory must be within the repository.
// The caller must call Stop.
func Start() (*Cluster, error) {
	c, err := StartWithoutCRDs()
	if err != nil {
		return nil, err
	}
	if err := c.installFissionCRDs(); err != nil {
		return nil, errors.Join(fmt.Errorf("install Fission's CRDs: %w", err), c.Stop())
	}
	return c, nil
}

// StartWithoutCRDs is Start for a cluster that needs only the built-in kinds, and so starts and restarts
// sooner. admissionPlugins are enabled beside the server's default ones.
func StartWithoutCRDs(admissionPlugins ...string) (*Cluster, error) {
	assets := os.Getenv("KUBEBUILDER_ASSETS")
	if assets == "" {
		return nil, errors.New("KUBEBUILDER_ASSETS is not set: run `make test`, or set it to what hack/testbins.sh prints")
	}
	root, err := repositoryRoot()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "tenure-cluster-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{assets: assets, root: root, dir: dir}
	if err := c.start(admissionPlugins); err != nil {
		return nil, errors.Join(fmt.Errorf("start the test cluster: %w", err), c.Stop())
	}
	return c, nil
}

// start runs both servers, and makes the administrator's clients.
func (c *Cluster) start(admissionPlugins []string) (err error) {
	// Otherwise envtest prints a stack to complain of having no logger.
	log.SetLogger(logr.Discard())
	etcd := &envtest.Etcd{DataDir: filepath.Join(c.dir, "etcd")}
	etcd.Path, err = c.tether(filepath.Join(c.assets, "etcd"))
	if err != nil {
		return err
	}
	// With a CertDir of our own, certificates and tokens outlive a restart.
	server := &envtest.APIServer{CertDir: c.dir}
	server.Path, err = c.tether(filepath.Join(c.assets, "kube-apiserver"))
	if err != nil {
		return err
	}
	server.Configure().
		Set("authorization-mode", "RBAC").
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").
		// Otherwise an open watch holds a stopping server for a minute.
		Set("shutdown-watch-termination-grace-period", "1s")
	if len(admissionPlugins) > 0 {
		server.Configure().Set("enable-admission-plugins", admissionPlugins...)
	}
	c.env = &envtest.Environment{
		ControlPlane:             envtest.ControlPlane{APIServer: server, Etcd: etcd},
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: 2 * time.Minute,
		ControlPlaneStopTimeout:  patience,
	}
	c.Admin, err = c.env.Start()
	if err != nil {
		return err
	}
	c.Admin.QPS = -1
	c.Client, err = kubernetes.NewForConfig(c.Admin)
	if err != nil {
		return err
	}
	c.Dynamic, err = dynamic.NewForConfig(c.Admin)
	if err != nil {
		return err
	}
	c.applier, err = client.New(c.Admin, client.Options{})
	return err
}

// installFissionCRDs blocks until the server serves the new kinds.
func (c *Cluster) installFissionCRDs() error {
	path := cmp.Or(os.Getenv("TENURE_FISSION_CRDS"), c.Path("examples/fission/deploy/crds.yaml"))
	opts := envtest.CRDInstallOptions{Paths: []string{path}, ErrorIfPathMissing: true, MaxTime: patience}
	crds, err := envtest.InstallCRDs(c.Admin, opts)
	if err == nil && len(crds) == 0 {
		return fmt.Errorf("no CRDs in %s", path)
	}
	return err
}

// Stop ends both servers, waits for them and deletes the cluster's files.
func (c *Cluster) Stop() error {
	var err error
	if c.env != nil {
		err = c.env.Stop()
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}

// StopAPIServer ends the API server and waits for it. etcd keeps the data.
func (c *Cluster) StopAPIServer() error { return c.env.ControlPlane.APIServer.Stop() }

// StartAPIServer undoes StopAPIServer, on the same port and with the same
// credentials. It returns when the server is healthy.
func (c *Cluster) StartAPIServer() error { return c.env.ControlPlane.APIServer.Start() }

// SnapshotEtcd saves etcd's data. restore takes the cluster back to that state. Each stops
// both servers, and returns when they are healthy again.
func (c *Cluster) SnapshotEtcd() (restore func() error, err error) {
	data := c.env.ControlPlane.Etcd.DataDir
	saved := filepath.Join(c.dir, c.Name("snapshot"))
	restore = func() error {
		return c.whileStopped(func() error { return errors.Join(os.RemoveAll(data), os.CopyFS(data, os.DirFS(saved))) })
	}
	return restore, c.whileStopped(func() error { return os.CopyFS(saved, os.DirFS(data)) })
}

// whileStopped stops both servers, calls f, and starts them again.
func (c *Cluster) whileStopped(f func() error) error {
	etcd := c.env.ControlPlane.Etcd
	if err := errors.Join(c.StopAPIServer(), etcd.Stop()); err != nil {
		return err
	}
	return errors.Join(f(), etcd.Start(), c.StartAPIServer())
}

// Name returns prefix with a suffix that is new to this cluster, so that tests
// that share it get namespaces and label values of their own.
func (c *Cluster) Name(prefix string) string {
	return fmt.Sprintf("%s-%d", prefix, c.names.Add(1))
}

// Path returns the absolute form of a path within the repository.
func (c *Cluster) Path(relative string) string { return filepath.Join(c.root, relative) }

// tether returns a path that runs binary through hack/tether.sh, which kills it if this process dies.
func (c *Cluster) tether(binary string) (string, error) {
	binary, err := filepath.Abs(binary)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(binary); err != nil {
		return "", err
	}
	link := filepath.Join(c.dir, c.Name(filepath.Base(binary)))
	return link, errors.Join(os.Symlink(binary, link+".real"), os.Symlink(c.Path("hack/tether.sh"), link))
}

func repositoryRoot() (string, error) {
	wd, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for dir := wd; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.work")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no go.work in or above %s: run this within the repository", wd)
}
