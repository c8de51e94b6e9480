package kubeconfig_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

var allowAll = kubeconfig.Options{AllowExec: true, AllowAuthProviders: true, AllowFiles: true}

type plainProvider struct{}

func (plainProvider) WrapTransport(rt http.RoundTripper) http.RoundTripper { return rt }
func (plainProvider) Login() error                                         { return nil }

// client-go's registry is global, and takes a name once.
var errRegister = rest.RegisterAuthProviderPlugin("plain", newPlainProvider)

func newPlainProvider(string, map[string]string, rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
	return plainProvider{}, nil
}

func TestPluginsAndFilesAreRefusedUnlessAllowed(t *testing.T) {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("east.invalid", nil, nil)
	assert.NoError(t, errors.Join(err, errRegister))
	path := func(content []byte) string {
		name := filepath.Join(t.TempDir(), "file")
		assert.NoError(t, os.WriteFile(name, content, 0o600))
		return name
	}
	encode := base64.StdEncoding.EncodeToString
	const exec = "exec: {command: absent, apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never}"
	certAsFile := "client-certificate: " + path(certPEM) + ", client-key-data: " + encode(keyPEM)
	keyAsFile := "client-key: " + path(keyPEM) + ", client-certificate-data: " + encode(certPEM)
	const spareUser = "users: [{name: spare, user: {exec: {command: absent}}}, "
	for name, test := range map[string]struct{ content, option string }{
		"exec":          {file(server, exec), "AllowExec"},
		"auth provider": {file(server, "auth-provider: {name: plain}"), "AllowAuthProviders"},
		"token file":    {file(server, "tokenFile: "+path([]byte("one"))), "AllowFiles"},
		"certificate":   {file(server, certAsFile), "AllowFiles"},
		"key":           {file(server, keyAsFile), "AllowFiles"},
		"authority":     {file(server+", certificate-authority: "+path(certPEM), ""), "AllowFiles"},
		"unused user":   {strings.Replace(file(server, ""), "users: [", spareUser, 1), "AllowExec"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				only := kubeconfig.Options{
					AllowExec:          test.option == "AllowExec",
					AllowAuthProviders: test.option == "AllowAuthProviders",
					AllowFiles:         test.option == "AllowFiles",
				}
				others := kubeconfig.Options{
					AllowExec:          !only.AllowExec,
					AllowAuthProviders: !only.AllowAuthProviders,
					AllowFiles:         !only.AllowFiles,
				}
				run(t, kubeconfig.Options{}, test.content).expectRefused(test.option)
				run(t, others, test.content).expectRefused(test.option)
				r := run(t, only, test.content)
				assert.NoError(t, r.status().Err)
				assert.Equal(t, "", r.config.CAFile+r.config.CertFile+r.config.KeyFile)
			})
		})
	}
}

func TestBrokenKubeconfigFailsItsKeyUntilTheNextEdit(t *testing.T) {
	good := file(server, "token: one")
	for name, test := range map[string]struct{ content, want string }{
		"empty":           {"", "missing or empty"},
		"not YAML":        {"{", "not a valid kubeconfig"},
		"another kind":    {"{apiVersion: v1, kind: Pod}", "not a valid kubeconfig"},
		"no context":      {"{}", "no current context"},
		"unknown cluster": {strings.Replace(good, "cluster: east", "cluster: west", 1), "no current context"},
		"unknown user":    {strings.Replace(good, "user: robot", "user: nobody", 1), "names a user"},
		"no server":       {file("", ""), "a server must"},
		"server scheme":   {file(`server: "ftp://east.invalid"`, ""), "a server must"},
		"server password": {file(`server: "https://me:1/2@east.invalid"`, ""), "a server must"},
		"server query":    {file(`server: "https://east.invalid?token=x"`, ""), "a server must"},
		"proxy":           {file(server+`, proxy-url: "http://"`, ""), "proxy-url"},
		"two methods":     {file(server, "token: one, username: me"), "contradicts"},
		"bad authority":   {file(server+", certificate-authority-data: AAAA", ""), "holds no PEM"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := run(t, kubeconfig.Options{}, test.content)
				r.expectRefused(test.want)
				assert.Equal(t, true, r.lc.Health().Ready)
				r.update(secret(good))
				r.expect("start one")
			})
		})
	}
}

func TestStoppedScopeGetsNoConnectionAndNoConfig(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{}, file(server, "token: one"))
		config := r.config
		scope := r.scope
		r.update(secret(file(server, "token: two")))
		if _, err := config.Dial(t.Context(), "tcp", ""); !errors.Is(err, lifecycle.ErrStopped) {
			t.Errorf("Dial returned %v", err)
		}
		_, err := r.source.Config(scope)
		assert.ErrorContains(t, err, "changed or gone")
	})
}

// The marker takes the place of each word in turn, and also follows it, as it
// would if a line were indented too far.
func TestNoPartOfAKubeconfigReachesLogOrStatus(t *testing.T) {
	const marker = "s3cretmarker"
	encoded := base64.StdEncoding.EncodeToString([]byte(marker))
	var contents []string
	for _, base := range []string{
		file(server+`, proxy-url: "http://me:pw@proxy.invalid", tls-server-name: east`, "token: "+marker+", as: me"),
		file(`server: "https://me:pw@east.invalid/path?token=x"`, "username: me, password: "+marker),
		file(server+", certificate-authority-data: "+encoded,
			"client-certificate-data: "+encoded+", client-key-data: "+encoded),
		file(server, "exec: {command: absent, args: [x], env: [{name: A, value: b}], "+
			"apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never}"),
		file(server, "auth-provider: {name: plain, config: {id-token: "+marker+"}}"),
		file(server, "tokenFile: "+filepath.Join(t.TempDir(), "absent")),
	} {
		contents = append(contents, base)
		for _, word := range regexp.MustCompile(`/[\w/]*absent|[\w.-]+`).FindAllStringIndex(base, -1) {
			replaced := base[:word[0]] + marker + base[word[1]:]
			followed := base[:word[1]] + " " + marker + base[word[1]:]
			contents = append(contents, replaced, followed)
		}
	}
	for _, opts := range []kubeconfig.Options{{}, allowAll} {
		synctest.Test(t, func(t *testing.T) {
			r := run(t, opts, marker)
			phases := map[lifecycle.Phase]bool{}
			for _, content := range contents {
				r.update(secret(content))
				phases[r.status().Phase] = true
				log := r.log.TakeText()
				shown := fmt.Sprintf("%+v\n%+v\n%s", r.status(), r.lc.Health(), log)
				if log == "" || strings.Contains(shown, marker) || strings.Contains(shown, encoded) {
					t.Fatalf("want a log without the marker; for\n%s\ngot\n%s", content, shown)
				}
			}
			assert.Equal(t, map[lifecycle.Phase]bool{lifecycle.Active: true, lifecycle.Failed: true}, phases)
		})
	}
}
