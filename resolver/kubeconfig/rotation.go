package kubeconfig

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// splitCredentials returns the Config of a kubeconfig whose credentials can rotate in place, and a
// text of everything in it but those credentials. It returns nil for a kubeconfig that is refused,
// or that has an exec plugin or an auth provider.
func (o Options) splitCredentials(kubeconfig []byte) (config *rest.Config, others []byte) {
	o.AllowExec = false
	o.AllowAuthProviders = false
	file, err := decode(kubeconfig)
	if err != nil {
		return nil, nil
	}
	config, err = o.restConfig(file, "")
	if err != nil {
		return nil, nil
	}
	// The proxy's URL comes from the file, because a Config has the proxy only as a function.
	cluster, _ := file.current()
	return config, fmt.Appendf(nil, "%q %q %q %q %t %t %q",
		config.Host, cluster.ProxyURL, config.CAData, config.ServerName,
		config.Insecure, config.DisableCompression, config.Impersonate)
}

// rotating returns a Config that follows cluster's credentials. It dials as base does.
func (s *Source) rotating(cluster Cluster, first *clusterState, base *rest.Config) *rest.Config {
	transport := &rotator{source: s, cluster: cluster, base: base, latest: first}
	return &rest.Config{Host: base.Host, Transport: transport}
}

// A rotator is the http.RoundTripper that sends each request with the Secret's present credentials.
// Once the Secret is gone, or has changed in more than its credentials, it keeps the last ones.
type rotator struct {
	source  *Source
	cluster Cluster
	base    *rest.Config // gives the Dial and the Proxy

	// mu guards the fields below, and the users of every pool.
	mu     sync.Mutex
	latest *clusterState
	signer http.RoundTripper // adds latest's credentials, and sends on pool; nil if it must be made anew
	pool   *pool             // for the present client certificate
}

// A pool is the connections of one client certificate. They close when it has no users left.
type pool struct {
	certificate []byte
	transport   http.RoundTripper
	dialer      *connrotation.Dialer
	users       int // the requests in flight, and the rotator while this is its present pool
}

// release takes away one user. The rotator's lock is held.
func (p *pool) release() {
	p.users--
	if p.users == 0 {
		p.dialer.CloseAll()
	}
}

func (r *rotator) RoundTrip(req *http.Request) (*http.Response, error) {
	signer, pool, err := r.acquire()
	if err != nil {
		if req.Body != nil {
			// A RoundTripper must close the body, even when it fails.
			_ = req.Body.Close()
		}
		return nil, err
	}
	release := sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		pool.release()
	})
	resp, err := signer.RoundTrip(req)
	if err != nil {
		release()
		return nil, err
	}
	resp.Body = releasingBody{ReadCloser: resp.Body, release: release}
	return resp, nil
}

// acquire returns the transport for the present credentials, and the pool that it sends on. The
// caller is a user of that pool until it calls release.
func (r *rotator) acquire() (http.RoundTripper, *pool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.source.stateOf(r.cluster)
	isNew := state != nil && state != r.latest
	if isNew && state.version == r.latest.version {
		r.latest = state
		r.signer = nil
	}
	if r.signer == nil {
		if err := r.rotate(); err != nil {
			return nil, nil, err
		}
	}
	r.pool.users++
	return r.signer, r.pool, nil
}

// rotate makes the signer for the latest credentials. A new client certificate also needs a new
// pool, since a connection keeps the certificate that it was opened with. mu is held.
func (r *rotator) rotate() (err error) {
	config := r.latest.config
	if r.pool == nil || !bytes.Equal(r.pool.certificate, config.CertData) {
		next, err := r.newPool(config)
		if err != nil {
			return err
		}
		if r.pool != nil {
			r.pool.release()
		}
		r.pool = next
	}
	r.signer, err = rest.HTTPWrappersForConfig(config, r.pool.transport)
	return err
}

// newPool returns a pool for config's client certificate, with the rotator as its one user.
func (r *rotator) newPool(config *rest.Config) (*pool, error) {
	dialer := connrotation.NewDialer(r.base.Dial)
	transport, err := rest.TransportFor(&rest.Config{
		TLSClientConfig:    config.TLSClientConfig,
		DisableCompression: config.DisableCompression,
		Proxy:              r.base.Proxy,
		Dial:               dialer.DialContext,
	})
	if err != nil {
		return nil, err
	}
	return &pool{certificate: config.CertData, transport: transport, dialer: dialer, users: 1}, nil
}

// A releasingBody is a response's body, which releases the request's pool when it is closed.
type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
