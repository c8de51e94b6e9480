package kubeconfig_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

const block = `current-context: here
contexts: [{name: here, context: {cluster: east, user: robot}}]
clusters: [{name: east, cluster: {server: "https://east.invalid"}}]
users:
- name: robot
  user:
    token: s3cret
`

func TestATypingMistakeIsNamedWithoutTheCredential(t *testing.T) {
	edit := func(old, with string) string { return strings.Replace(block, old, with, 1) }
	for content, want := range map[string]string{
		edit("    token", "  token"):                     `"token" is misspelt or wrongly indented`,
		edit("    token", "token"):                       `"token" is misspelt or wrongly indented`,
		edit("token", "Token"):                           `"token" is misspelt`,
		edit("token", "token-file"):                      `"tokenFile" is misspelt`,
		edit("    token", "\ttoken"):                     "line 7 is indented with a tab",
		edit("  user:", "   user:"):                      "line 6",
		base64.StdEncoding.EncodeToString([]byte(block)): "base64",
	} {
		synctest.Test(t, func(t *testing.T) {
			r := run(t, kubeconfig.Options{}, content)
			r.refused(want)
			assert.Equal(t, false, strings.Contains(fmt.Sprint(r.status()), "s3cret"))
		})
	}
}

func TestAKubeconfigThatWorksWithOdditiesStillDoes(t *testing.T) {
	for content, token := range map[string]string{
		block + "    Password: unused\nunknown: {token: x}\n":                                 "s3cret",
		"\uFEFF" + strings.ReplaceAll(block, "\n", "\r\n"):                                    "s3cret",
		file(server, "as: robot, as-user-extra: {username: [x]}"):                             "",
		file(server, "") + "\ndeep: " + strings.Repeat("[", 5000) + strings.Repeat("]", 5000): "",
		file(`server: "http://127.0.0.1:8001"`, ""):                                           "",
		strings.Replace(block, "user: robot", `user: ""`, 1):                                  "",
		file(server+", extensions: [{name: x, extension: {token: y}}]", ""):                   "",
	} {
		synctest.Test(t, func(t *testing.T) { run(t, kubeconfig.Options{}, content).noted("start " + token) })
	}
}

type tokenSpy struct{ header *string }

func (s tokenSpy) RoundTrip(req *http.Request) (*http.Response, error) {
	*s.header = req.Header.Get("Authorization")
	return &http.Response{Body: http.NoBody}, nil
}

func TestEachOIDCKubeconfigSendsItsOwnToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp": %d}`, time.Now().Add(time.Hour).Unix()))
		with := func(token string) string {
			return file(server, `auth-provider: {name: oidc, config: {idp-issuer-url: "https://issuer.invalid", client-id: app, id-token: `+token+`}}`)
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

func TestStatusNamesSecretsThatHoldTheSameKubeconfig(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, twin := run(t, kubeconfig.Options{}, block), secret(block)
		twin.Name = "copy"
		r.hub.Put(twin)
		r.noted("start s3cret", "start s3cret")
		assert.ErrorContains(t, r.lc.Health().SourceErr, "same kubeconfig, such as fleet/east and fleet/copy")
		r.update(secret(file(server, "token: other")))
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestOnlyCredentialsRotateInPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{RotateInPlace: true}, block)
		r.noted("start ")
		r.update(secret(file(server, "token: two")))
		r.noted()
		for _, cluster := range []string{`server: "https://west.invalid"`, server + ", insecure-skip-tls-verify: true", server + `, proxy-url: "http://proxy.invalid"`} {
			r.update(secret(file(cluster, "token: two")))
			r.noted("stop : restarted", "start ")
		}
	})
}

func TestCredentialsThatAreNeverSentAreNamedAndTheClusterRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{}, strings.Replace(block, "https", "http", 1))
		r.noted("start ")
		assert.Equal(t, lifecycle.Degraded, r.status().Phase)
		assert.ErrorContains(t, r.status().Err, `has "token", but its server is http://`)
	})
}

func TestAKeyRestartsWhenItsSecretStopsBeingAKubeconfig(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{RotateInPlace: true}, block)
		r.update(secret(`"https://east.invalid" "" "" "" false false {"" "" [] map[]}`)) // what its version is made from
		r.noted("start ", "stop : restarted")
		r.refused("not a valid kubeconfig")
	})
}
