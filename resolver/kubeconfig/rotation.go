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

// splitCredentials returns the Config of a kubeconfig whose credentials can rotate in
// place, or nil, and a text of all else that the Config holds.
func (o Options) splitCredentials(kubeconfig []byte) (config *rest.Config, others []byte) {
	o.AllowExec, o.AllowAuthProviders = false, false
	file, err := decode(kubeconfig)
	if err != nil {
		return nil, nil
	}
	config, err = o.restConfig(file, "")
	if err != nil {
		return nil, nil
	}
	cluster, _ := file.current() // a Config has the proxy only as a function
	return config, fmt.Appendf(nil, "%q %q %q %q %t %t %q",
		config.Host, cluster.ProxyURL, config.CAData, config.ServerName, config.Insecure, config.DisableCompression, config.Impersonate)
}

// rotating returns a Config that follows cluster's credentials. It dials as base does.
func (s *Source) rotating(cluster Cluster, first *secret, base *rest.Config) *rest.Config {
	return &rest.Config{Host: base.Host, Transport: &rotator{source: s, cluster: cluster, base: base, latest: first}}
}

// A rotator sends each request with the Secret's present credentials. Once the Secret is
// gone or has another server, it keeps the last ones.
type rotator struct {
	source  *Source
	cluster Cluster
	base    *rest.Config

	mu     sync.Mutex
	latest *secret
	signer http.RoundTripper // adds latest's token, and sends on pool; nil if it is outdated
	pool   *pool
}

// A pool is the connections of one client certificate. The rotator's lock guards it.
type pool struct {
	certificate []byte
	transport   http.RoundTripper
	dialer      *connrotation.Dialer
	users       int // requests in flight, and the rotator while it is the present one
}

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
			_ = req.Body.Close() // as a RoundTripper must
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
	resp.Body = body{resp.Body, release}
	return resp, nil
}

func (r *rotator) acquire() (_ http.RoundTripper, _ *pool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if found, ok := r.source.secrets.Load(r.cluster); ok && found != r.latest && found.(*secret).version == r.latest.version {
		r.latest, r.signer = found.(*secret), nil
	}
	if config := r.latest.config; r.signer == nil {
		if r.pool == nil || !bytes.Equal(r.pool.certificate, config.CertData) {
			next := &pool{certificate: config.CertData, dialer: connrotation.NewDialer(r.base.Dial), users: 1}
			next.transport, err = rest.TransportFor(&rest.Config{
				TLSClientConfig: config.TLSClientConfig, DisableCompression: config.DisableCompression, Proxy: r.base.Proxy, Dial: next.dialer.DialContext,
			})
			if err != nil {
				return nil, nil, err
			}
			if r.pool != nil {
				r.pool.release()
			}
			r.pool = next
		}
		r.signer, err = rest.HTTPWrappersForConfig(config, r.pool.transport)
		if err != nil {
			return nil, nil, err
		}
	}
	r.pool.users++
	return r.signer, r.pool, nil
}

type body struct {
	io.ReadCloser
	release func()
}

func (b body) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
