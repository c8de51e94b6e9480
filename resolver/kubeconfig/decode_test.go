package kubeconfig_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

func TestWhatToolsReallyWriteIsAccepted(t *testing.T) {
	for _, content := range []string{file(server+", api-version: v1", "token: one"), "---\n" + blockStyle + "---\n"} {
		synctest.Test(t, func(t *testing.T) { assert.NoError(t, run(t, kubeconfig.Options{}, content).status().Err) })
	}
}

func TestATypingMistakeIsNamedWithoutTheCredential(t *testing.T) {
	edit := func(old, with string) string { return strings.Replace(blockStyle, old, with, 1) }
	for content, want := range map[string]string{
		edit("    token", "  token"): `"users[0].token" is unknown, misspelt or wrongly indented`,
		edit("    token", "token"):   `"token" is unknown`,
		edit("token", "Token"):       `"users[0].user.Token" is unknown`,
		edit("token", "token-file"):  `"users[0].user.token-file" is unknown`,
		file(server+", certificate-authorty-data: s3cret", "token: s3cret"): `"clusters[0].cluster.certificate-authorty-data" is unknown`,
		file(server, "token:s3cret"):                                        `a field of "users[0].user" is unknown`,
		file(server, "username: me, password: my, hunter"):                  `a field of "users[0].user" is unknown`,
		blockStyle + "    token: s3cret\n":                                  `"token" at or just before line 8 is given twice`,
		blockStyle + blockStyle:                                             "given twice",
		blockStyle + "- name: robot\n":                                      "the same name",
		edit("s3cret", "[s3cret]"):                                          `"users.user.token" cannot be of the type array`,
		edit("s3cret", "12345"):                                             `"users.user.token" cannot be of the type number;`,
		edit("s3cret", "*s3cret"):                                           "alias",
		edit("s3cret", "!!int s3cret"):                                      "tag",
		edit("s3cret", "{{ .Values.s3cret }}"):                              "placeholder",
		edit("    token", "\ttoken"):                                        "line 7: found character that cannot start any token, such as a tab",
		edit("  user:", "   user:"):                                         "line 6",
		"a: &a " + strings.Repeat("s3cret", 50_000) + "\nb: [" + strings.Repeat("*a,", 100_000) + "]": "4 MiB",
		"a: &a [*a, *a]":                                      "4 MiB",
		blockStyle + "---\n" + blockStyle:                     "second document",
		edit("east.invalid", ":6443"):                         "with a host",
		edit("east.invalid", "https://east.invalid"):          "with a host",
		edit("east.invalid", "<host>:6443"):                   "with a host",
		edit("s3cret", "<your-s3cret>"):                       "placeholder",
		edit("s3cret", "Bearer s3cret"):                       "the word Bearer",
		base64.StdEncoding.EncodeToString([]byte(blockStyle)): "base64",
	} {
		synctest.Test(t, func(t *testing.T) {
			r := run(t, kubeconfig.Options{}, content)
			r.expectRefused(want)
			assert.Equal(t, false, strings.Contains(fmt.Sprint(r.status()), "s3cret"))
		})
	}
}

func TestAKubeconfigThatWorksWithOdditiesStillDoes(t *testing.T) {
	for content, token := range map[string]string{
		blockStyle + "    password: \"\"\n    exec: null\npreferences: {}\n":                        "s3cret",
		"\uFEFF" + strings.ReplaceAll(blockStyle, "\n", "\r\n"):                                     "s3cret",
		file(server, "as: robot, as-user-extra: {username: [x]}"):                                   "",
		strings.ReplaceAll(file(server+", tls-server-name: &name east", "as: *name"), "\n", "\n\n"): "",
		file(`server: "http://127.0.0.1:8001"`, ""):                                                 "",
		strings.Replace(blockStyle, "user: robot", `user: ""`, 1):                                   "",
		file(server+", extensions: [{name: x, extension: {token: y}}]", ""):                         "",
	} {
		synctest.Test(t, func(t *testing.T) { run(t, kubeconfig.Options{}, content).expect("start " + token) })
	}
}
