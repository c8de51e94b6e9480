package kubeconfig_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

func argoSecret(config string) *corev1.Secret {
	return labelled("east", argoLabel+"cluster", entries{
		"name":   "East",
		"server": "https://east.invalid/\n",
		"config": config,
	})
}

func runArgo(t *testing.T, opts kubeconfig.Options, config string) *rig {
	opts.Format = kubeconfig.ArgoCD
	return newRig(t, opts, argoSecret(config)).run()
}

func TestArgoCDsRepositoriesAndItsOwnClusterAreSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const own, label = "https://kubernetes.default.svc", "env=prod," + argoLabel
		repository := labelled("git", label+"repository", entries{"url": "https://git.invalid"})
		r := newRig(t, kubeconfig.Options{Format: kubeconfig.ArgoCD, Selector: "env=prod"}, repository).run()
		r.update(labelled("own", label+"cluster", entries{
			"server": own,
			"config": `{"tlsClientConfig":{"insecure":false}}`,
		}))
		r.update(labelled("bare", label+"cluster", entries{"server": own}))
		r.update(argoSecret(`{"bearerToken": "unselected"}`))
		r.expectDesired()
		r.update(labelled("own", label+"cluster", entries{"server": own, "config": `{"bearerToken": "one"}`}))
		r.expect("start one")
	})
}

func TestEachFieldOfArgoCDsConfigReachesTheClient(t *testing.T) {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("east.invalid", nil, nil)
	assert.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		encode := base64.StdEncoding.EncodeToString
		r := runArgo(t, allowAll, fmt.Sprintf(`{"username": "me", "password": "pw",
			"proxyUrl": "socks5://proxy.invalid", "disableCompression": true,
			"tlsClientConfig": {"serverName": "inner", "caData": %[1]q, "certData": %[1]q, "keyData": %[2]q}}`,
			encode(certPEM), encode(keyPEM)))
		c := r.config
		proxy, err := c.Proxy(&http.Request{})
		assert.NoError(t, err)
		assert.Equal(t, "me", c.Username)
		assert.Equal(t, "pw", c.Password)
		assert.Equal(t, "socks5://proxy.invalid", proxy.String())
		assert.Equal(t, true, c.DisableCompression)
		assert.Equal(t, "inner", c.ServerName)
		assert.Equal(t, certPEM, c.CAData)
		assert.Equal(t, certPEM, c.CertData)
		assert.Equal(t, keyPEM, c.KeyData)

		r.update(argoSecret(`{"tlsClientConfig": {"insecure": true},
			"awsAuthConfig": {"clusterName": "east", "roleARN": "arn", "profile": "ops"}}`))
		exec := r.config.ExecProvider
		assert.Equal(t, "argocd-k8s-auth", exec.Command)
		assert.Equal(t, "aws --cluster-name east --role-arn arn --profile ops", strings.Join(exec.Args, " "))
		assert.Equal(t, true, r.config.Insecure)

		r.update(argoSecret(`{"bearerToken": "unused", "execProviderConfig": {
			"command": "absent", "args": ["x"], "env": {"B": "2", "A": "1"},
			"apiVersion": "client.authentication.k8s.io/v1", "installHint": "ask",
			"provideClusterInfo": true, "config": {"id": 7}}}`))
		exec = r.config.ExecProvider
		assert.Equal(t, "", r.config.BearerToken)
		assert.Equal(t, []api.ExecEnvVar{{Name: "A", Value: "1"}, {Name: "B", Value: "2"}}, exec.Env)
		assert.Equal(t, `{"id":7}`, string(exec.Config.(*runtime.Unknown).Raw))
	})
}

func TestAFaultInArgoCDsConfigIsNamedInItsOwnWords(t *testing.T) {
	for config, want := range map[string]string{ //nolint:gosec // the credentials are made up
		``:                         `"config" is missing or empty, and it has the entries ["config" "name" "server"]`,
		`{"bearerToken": "s3cret"`: "broken at byte 24",
		`bearerToken: s3cret`:      "broken at byte 1",
		`["s3cret"]`:               "not a map",
		`{"bearerToken": ""}`:      `"bearerToken" is empty`,
		`{"bearerToken": "s3cret", "bearerToken": "s3cret"}`:            `"bearerToken" is given twice`,
		`{"bearerToken": "s3cret", "username": "s3cret"}`:               `"bearerToken" contradicts`,
		`{"bearerTokenFile": "s3cret"}`:                                 `"bearerTokenFile" is unknown`,
		`{"tlsClientConfig": {"caFile": "s3cret"}}`:                     `"tlsClientConfig.caFile" is unknown`,
		`{"tlsClientConfig": {"caData": "s3cret!"}}`:                    `"tlsClientConfig.caData" is not base64`,
		`{"tlsClientConfig": {"insecure": "s3cret"}}`:                   `"tlsClientConfig.insecure" cannot be`,
		`{"tlsClientConfig": {"caData": "s3cretAA", "insecure": true}}`: `"tlsClientConfig.caData" contradicts "tlsClientConfig.insecure"`,
		`{"proxyUrl": "s3cret"}`:                                        "proxyUrl must",
		`{"awsAuthConfig": {"clusterName": "s3cret"}}`:                  `"awsAuthConfig" names a program to run`,
		`{"execProviderConfig": {"command": "s3cret"}}`:                 `"execProviderConfig.apiVersion" must`,
	} {
		synctest.Test(t, func(t *testing.T) {
			r := runArgo(t, kubeconfig.Options{}, config)
			r.expectRefused(want)
			assert.Equal(t, false, strings.Contains(fmt.Sprint(r.status()), "s3cret"))
		})
	}
}
