package kubeconfig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/connrotation"

	"github.com/tenure/tenure/lifecycle"
)

// Config returns the client configuration of scope's cluster. Call it in Start:
// every connection that is made from it closes in that scope's stop, after the
// cleanups that were deferred later. A kubeconfig that is broken or refused gives
// a lifecycle.Permanent error, so the key waits for the Secret's next edit.
//
// Leave the Config's Dial and Proxy as they are. They keep client-go from holding
// a transport for each set of credentials for ever.
func (s *Source) Config(scope *lifecycle.Scope[Cluster]) (*rest.Config, error) {
	found, _ := s.secrets.Load(scope.Key())
	current, ok := found.(secret)
	if !ok || current.version != scope.Version() {
		return nil, fmt.Errorf("kubeconfig: Secret %v has changed or gone", scope.Key())
	}
	config, err := s.opts.parse(current.kubeconfig)
	if err != nil {
		return nil, lifecycle.Permanent(fmt.Errorf("kubeconfig: Secret %v: %w", scope.Key(), err))
	}
	if config.Proxy == nil {
		config.Proxy = http.ProxyFromEnvironment // the default, but any Proxy turns the transport cache off
	}
	closeWith(scope, config)
	return config, nil
}

func closeWith(scope *lifecycle.Scope[Cluster], config *rest.Config) {
	dialer := connrotation.NewDialer((&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext)
	// net/http finishes a dial even after its request has been cancelled.
	open, cancelDials := context.WithCancel(context.Background())
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(open, cancel)()
		if open.Err() != nil {
			return nil, lifecycle.ErrStopped
		}
		conn, err := dialer.DialContext(ctx, network, address)
		if err == nil && open.Err() != nil {
			return nil, errors.Join(lifecycle.ErrStopped, conn.Close())
		}
		return conn, err
	}
	scope.Defer(func(context.Context) error {
		cancelDials()
		dialer.CloseAll()
		return nil
	})
}

func (o Options) parse(kubeconfig []byte) (*rest.Config, error) {
	if len(kubeconfig) == 0 {
		return nil, fmt.Errorf("its key %q is missing or empty", o.Key)
	}
	file, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, errors.New("it is not a valid kubeconfig") // the parser's error may quote it
	}
	if err := o.vet(file); err != nil { // before clientcmd opens any file
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, file.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("it has no current context that names a cluster")
	} else if err != nil {
		return nil, err
	}
	// Left as paths, these would start a goroutine that reloads them for ever.
	err = rest.LoadTLSFiles(config)
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	return config, err
}

func (o Options) vet(file *api.Config) error {
	var errs []error
	refuse := func(found, allowed bool, owner, what, option string) {
		if found && !allowed {
			errs = append(errs, fmt.Errorf("%s has %s, which is refused without Options.%s", owner, what, option))
		}
	}
	for name, user := range file.AuthInfos {
		owner := fmt.Sprintf("user %q", name)
		refuse(user.Exec != nil, o.AllowExec, owner, "an exec plugin", "AllowExec")
		refuse(user.AuthProvider != nil, o.AllowAuthProviders, owner, "an auth provider", "AllowAuthProviders")
		refuse(user.TokenFile+user.ClientCertificate+user.ClientKey != "", o.AllowFiles, owner, "a file path", "AllowFiles")
	}
	for name, cluster := range file.Clusters {
		refuse(cluster.CertificateAuthority != "", o.AllowFiles, fmt.Sprintf("cluster %q", name), "a file path", "AllowFiles")
		// Errors from client-go quote these two.
		if server, err := url.Parse(cluster.Server); err != nil || server.Host == "" || server.User != nil || server.RawQuery+server.Fragment != "" {
			errs = append(errs, fmt.Errorf("cluster %q needs a server URL without credentials or a query", name))
		}
		if proxy, err := url.Parse(cluster.ProxyURL); err != nil || cluster.ProxyURL != "" && !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) {
			errs = append(errs, fmt.Errorf("cluster %q has an invalid proxy-url", name))
		}
	}
	return errors.Join(errs...)
}
