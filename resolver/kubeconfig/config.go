package kubeconfig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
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

// parse's errors quote nothing from the kubeconfig, and so drop client-go's: one
// slip in the indentation makes a credential part of a name or of a bad value.
func (o Options) parse(kubeconfig []byte) (*rest.Config, error) {
	if len(kubeconfig) == 0 {
		return nil, fmt.Errorf("its key %q is missing or empty", o.Key)
	}
	file, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, errors.New("it is not a valid kubeconfig")
	}
	if err := errors.Join(o.vet(file), checkContext(file)); err != nil { // before clientcmd opens any file
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, file.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if err != nil {
		return nil, errors.New("its user or cluster is incomplete, contradicts itself or names an unreadable file; kubectl will say which")
	}
	// Left as paths, these would start a goroutine that reloads them for ever.
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	if _, err := rest.TLSConfigFor(config); err != nil {
		return nil, errors.New("its certificates, key or credential plugin cannot be loaded; kubectl will say which")
	}
	return config, nil
}

func checkContext(file *api.Config) error {
	switch current := file.Contexts[file.CurrentContext]; {
	case current == nil || file.Clusters[current.Cluster] == nil:
		return errors.New("it has no current context that names one of its clusters")
	case current.AuthInfo != "" && file.AuthInfos[current.AuthInfo] == nil: // client-go would connect anonymously
		return errors.New("its current context names a user that it lacks")
	}
	return nil
}

// vet looks at every user and cluster, used or not.
func (o Options) vet(file *api.Config) error {
	faults := map[string]bool{}
	note := func(found bool, fault string) {
		if found {
			faults[fault] = true
		}
	}
	const filePath = "a file path is refused without Options.AllowFiles"
	for _, user := range file.AuthInfos {
		note(user.Exec != nil && !o.AllowExec, "an exec plugin is refused without Options.AllowExec")
		note(user.AuthProvider != nil && !o.AllowAuthProviders, "an auth provider is refused without Options.AllowAuthProviders")
		note(user.TokenFile+user.ClientCertificate+user.ClientKey != "" && !o.AllowFiles, filePath)
	}
	for _, cluster := range file.Clusters {
		note(cluster.CertificateAuthority != "" && !o.AllowFiles, filePath)
		// The error of every failed request quotes the server's URL.
		note(!isURL(cluster.Server, "http", "https") || strings.ContainsAny(cluster.Server, "@?# "),
			"a server must be an http or https URL without credentials or a query")
		note(cluster.ProxyURL != "" && !isURL(cluster.ProxyURL, "http", "https", "socks5"),
			"a proxy-url must be an http, https or socks5 URL")
	}
	if len(faults) == 0 {
		return nil
	}
	return errors.New(strings.Join(slices.Sorted(maps.Keys(faults)), "; "))
}

func isURL(text string, schemes ...string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && slices.Contains(schemes, parsed.Scheme)
}
