package kubeconfig_test

import (
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/resolver/kubeconfig"
)

func TestOnlyCredentialsRotateInPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{RotateInPlace: true}, blockStyle)
		r.expect("start ")
		r.update(secret(file(server, "token: two")))
		r.expect()
		for _, cluster := range []string{
			`server: "https://west.invalid"`, server + ", insecure-skip-tls-verify: true",
			server + `, proxy-url: "http://proxy.invalid"`,
		} {
			r.update(secret(file(cluster, "token: two")))
			r.expect("stop : restarted", "start ")
		}
	})
}

func TestAKeyRestartsWhenItsSecretStopsBeingAKubeconfig(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{RotateInPlace: true}, blockStyle)
		r.update(secret(`"https://east.invalid" "" "" "" false false {"" "" [] map[]}`)) // what its version is made from
		r.expect("start ", "stop : restarted")
		r.expectRefused("not a valid kubeconfig")
	})
}
