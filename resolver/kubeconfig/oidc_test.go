package kubeconfig_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/internal/assert"
)

// A tokenSpy is a transport that sends nothing, and keeps the Authorization header.
type tokenSpy struct{ header *string }

func (s tokenSpy) RoundTrip(req *http.Request) (*http.Response, error) {
	*s.header = req.Header.Get("Authorization")
	return &http.Response{Body: http.NoBody}, nil
}

func TestEachOIDCKubeconfigSendsItsOwnToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp": %d}`, time.Now().Add(time.Hour).Unix()))
		with := func(token string) string {
			config := `{idp-issuer-url: "https://issuer.invalid", client-id: app, id-token: ` + token + `}`
			return file(server, "auth-provider: {name: oidc, config: "+config+"}")
		}
		r := run(t, allowAll, with("first."+claims+".x"))
		for _, token := range []string{"first." + claims + ".x", "second." + claims + ".x"} {
			r.update(secret(with(token)))
			var header string
			transport, err := rest.HTTPWrappersForConfig(r.config, tokenSpy{&header})
			assert.NoError(t, err)
			_, err = transport.RoundTrip(&http.Request{Header: http.Header{}})
			assert.NoError(t, err)
			assert.Equal(t, "Bearer "+token, header)
		}
	})
}
