package kubeconfig_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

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

func TestWhatToolsReallyWriteIsAccepted(t *testing.T) {
	for _, content := range []string{file(server+", api-version: v1", "token: one"), "---\n" + block + "---\n"} {
		synctest.Test(t, func(t *testing.T) { assert.NoError(t, run(t, kubeconfig.Options{}, content).status().Err) })
	}
}

func TestATypingMistakeIsNamedWithoutTheCredential(t *testing.T) {
	edit := func(old, with string) string { return strings.Replace(block, old, with, 1) }
	for content, want := range map[string]string{
		edit("    token", "  token"): `"users[0].token" is unknown, misspelt or wrongly indented`,
		edit("    token", "token"):   `"token" is unknown`,
		edit("token", "Token"):       `"users[0].user.Token" is unknown`,
		edit("token", "token-file"):  `"users[0].user.token-file" is unknown`,
		file(server+", certificate-authorty-data: s3cret", "token: s3cret"): `"clusters[0].cluster.certificate-authorty-data" is unknown`,
		file(server, "token:s3cret"):                                        `a field of "users[0].user" is unknown`,
		file(server, "username: me, password: my, hunter"):                  `a field of "users[0].user" is unknown`,
		block + "    token: s3cret\n":                                       `"token" at or just before line 8 is given twice`,
		block + block:                                                       "given twice",
		block + "- name: robot\n":                                           "the same name",
		edit("s3cret", "[s3cret]"):                                          `"users.user.token" cannot be of the type array`,
		edit("s3cret", "12345"):                                             `"users.user.token" cannot be of the type number;`,
		edit("s3cret", "*s3cret"):                                           "alias",
		edit("s3cret", "!!int s3cret"):                                      "tag",
		edit("s3cret", "{{ .Values.s3cret }}"):                              "placeholder",
		edit("    token", "\ttoken"):                                        "line 7: found character that cannot start any token, such as a tab",
		edit("  user:", "   user:"):                                         "line 6",
		"a: &a " + strings.Repeat("s3cret", 50_000) + "\nb: [" + strings.Repeat("*a,", 100_000) + "]": "4 MiB",
		"a: &a [*a, *a]":                                 "4 MiB",
		block + "---\n" + block:                          "second document",
		edit("east.invalid", ":6443"):                    "with a host",
		edit("east.invalid", "https://east.invalid"):     "with a host",
		edit("east.invalid", "<host>:6443"):              "with a host",
		edit("s3cret", "<your-s3cret>"):                  "placeholder",
		edit("s3cret", "Bearer s3cret"):                  "the word Bearer",
		base64.StdEncoding.EncodeToString([]byte(block)): "base64",
	} {
		synctest.Test(t, func(t *testing.T) {
			r := run(t, kubeconfig.Options{}, content)
			r.refused(want)
			assert.Equal(t, false, strings.Contains(fmt.Sprint(r.status()), "s3cret"))
		})
	}
}

func TestAFaultyFieldIsNamedWithoutItsValue(t *testing.T) {
	ca, key, err := cert.GenerateSelfSignedCertKey("east.invalid", nil, nil)
	assert.NoError(t, err)
	encode := base64.StdEncoding.EncodeToString
	const v1 = "apiVersion: client.authentication.k8s.io/v1"
	absent := filepath.Join(t.TempDir(), "s3cret")
	for _, test := range []struct{ cluster, user, want string }{
		{"", "exec: {command: s3cret, " + v1 + "alpha1}", `"exec.apiVersion" must be`},
		{"", "exec: {command: s3cret, " + v1 + "}", `"exec.interactiveMode" must be`},
		{"", "exec: {command: s3cret, interactiveMode: s3cret, " + v1 + "}", `"exec.interactiveMode" must be`},
		{"", "exec: {" + v1 + "beta1}", `"exec.command" is empty`},
		{"", "exec: {command: s3cret, env: [{value: s3cret}], " + v1 + "beta1}", `"exec.env"`},
		{"", "auth-provider: {name: s3cret}", `"auth-provider" is not linked`},
		{", insecure-skip-tls-verify: true, certificate-authority-data: " + encode(ca), "", `contradicts "insecure-skip-tls-verify"`},
		{`, insecure-skip-tls-verify: "s3cret"`, "", `insecure-skip-tls-verify" cannot be of the type string`},
		{", certificate-authority-data: s3cret!", "", `"certificate-authority-data" is not base64`},
		{", certificate-authority-data: DATA+OMITTED", "", `"certificate-authority-data" holds no PEM`},
		{", certificate-authority: " + absent, "", `"certificate-authority" names a file`},
		{", certificate-authority: s3cret, certificate-authority-data: " + encode(ca), "", `"certificate-authority" contradicts`},
		{"", "client-key-data: s3cret!", `"client-key-data" is not base64`},
		{"", "client-certificate-data: s3cret!", `"client-certificate-data" is not base64`},
		{"", "client-certificate-data: " + encode(ca), `needs "client-key-data"`},
		{"", "client-key-data: " + encode(key), `needs "client-certificate-data"`},
		{"", "client-certificate-data: " + encode(key) + ", client-key-data: " + encode(ca), "not a PEM certificate and its key"},
		{"", "token: ", `"token" is empty`},
		{"", `token: ""`, `"token" is empty`},
		{"", `token: " "`, `"token" is blank`},
		{"", `token: "s3cret\n"`, `"token" has a line break`},
		{"", `token: "${s3cret}"`, `"token" is a placeholder`},
		{"", "token: REDACTED", `"token" is a placeholder`},
		{"", "tokenFile: " + absent, `"tokenFile" names a file`},
		{"", `client-certificate-data: "", client-key-data: ""`, `"client-certificate-data" is empty`},
		{"", "password: s3cret", `needs "username"`},
		{"", "as-groups: [s3cret]", `need "as"`},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := run(t, allowAll, file(server+test.cluster, test.user))
			r.refused(test.want)
			assert.Equal(t, false, strings.Contains(fmt.Sprint(r.status()), "s3cret"))
		})
	}
}

func TestAKubeconfigThatWorksWithOdditiesStillDoes(t *testing.T) {
	for content, token := range map[string]string{
		block + "    password: \"\"\n    exec: null\npreferences: {}\n":                             "s3cret",
		"\uFEFF" + strings.ReplaceAll(block, "\n", "\r\n"):                                          "s3cret",
		file(server, "as: robot, as-user-extra: {username: [x]}"):                                   "",
		strings.ReplaceAll(file(server+", tls-server-name: &name east", "as: *name"), "\n", "\n\n"): "",
		file(`server: "http://127.0.0.1:8001"`, ""):                                                 "",
		strings.Replace(block, "user: robot", `user: ""`, 1):                                        "",
		file(server+", extensions: [{name: x, extension: {token: y}}]", ""):                         "",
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
