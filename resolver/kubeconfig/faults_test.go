package kubeconfig_test

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/util/cert"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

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
		{
			", insecure-skip-tls-verify: true, certificate-authority-data: " + encode(ca), "",
			`contradicts "insecure-skip-tls-verify"`,
		},
		{`, insecure-skip-tls-verify: "s3cret"`, "", `insecure-skip-tls-verify" cannot be of the type string`},
		{", certificate-authority-data: s3cret!", "", `"certificate-authority-data" is not base64`},
		{", certificate-authority-data: DATA+OMITTED", "", `"certificate-authority-data" holds no PEM`},
		{", certificate-authority: " + absent, "", `"certificate-authority" names a file`},
		{
			", certificate-authority: s3cret, certificate-authority-data: " + encode(ca), "",
			`"certificate-authority" contradicts`,
		},
		{"", "client-key-data: s3cret!", `"client-key-data" is not base64`},
		{"", "client-certificate-data: s3cret!", `"client-certificate-data" is not base64`},
		{"", "client-certificate-data: " + encode(ca), `needs "client-key-data"`},
		{"", "client-key-data: " + encode(key), `needs "client-certificate-data"`},
		{
			"", "client-certificate-data: " + encode(key) + ", client-key-data: " + encode(ca),
			"not a PEM certificate and its key",
		},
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
			r.expectRefused(test.want)
			assert.Equal(t, false, strings.Contains(fmt.Sprint(r.status()), "s3cret"))
		})
	}
}

func TestCredentialsThatAreNeverSentAreNamedAndTheClusterRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{}, strings.Replace(blockStyle, "https", "http", 1))
		r.expect("start ")
		assert.Equal(t, lifecycle.Degraded, r.status().Phase)
		assert.ErrorContains(t, r.status().Err, `has "token", but its server is http://`)
	})
}
