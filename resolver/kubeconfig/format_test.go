package kubeconfig_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

const (
	clusterAPILabel = "cluster.x-k8s.io/cluster-name="
	istioLabel      = "istio/multiCluster=true"
	argoLabel       = "argocd.argoproj.io/secret-type="
	plugin          = "exec: {command: absent, apiVersion: client.authentication.k8s.io/v1beta1}"
)

type entries = map[string]string

func labelled(name, withLabels string, data entries) *corev1.Secret {
	set, err := labels.ConvertSelectorToLabelsMap(withLabels)
	if err != nil {
		panic(err)
	}
	s := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: name, Labels: set}, Data: map[string][]byte{}}
	for entry, value := range data {
		s.Data[entry] = []byte(value)
	}
	return s
}

func argoSecret(config string) *corev1.Secret {
	return labelled("east", argoLabel+"cluster", entries{"name": "East", "server": "https://east.invalid/\n", "config": config})
}

func runArgo(t *testing.T, opts kubeconfig.Options, config string) *rig {
	opts.Format = kubeconfig.ArgoCD
	return newRig(t, opts, argoSecret(config)).run()
}

func (r *rig) desires(want ...string) {
	r.t.Helper()
	synctest.Wait()
	var got []string
	for _, cluster := range r.lc.Desired() {
		got = append(got, cluster.String())
	}
	assert.SameItems(r.t, want, got)
}

// A tool writes the Secret of a cluster, with a token, or with an exec plugin for "exec".
type tool struct {
	format kubeconfig.Format
	write  func(name, token string) *corev1.Secret
	key    kubeconfig.Cluster // of the cluster east
}

func tools() []tool {
	fileWith := func(token string) string {
		if token == "exec" {
			return file(server, plugin)
		}
		return file(server, "token: "+token)
	}
	return []tool{
		{kubeconfig.ClusterAPI, func(name, token string) *corev1.Secret {
			return labelled(name+"-kubeconfig", clusterAPILabel+name, entries{"value": fileWith(token)})
		}, kubeconfig.Cluster{Namespace: "fleet", Name: "east-kubeconfig"}},
		{kubeconfig.Istio, func(name, token string) *corev1.Secret {
			return labelled("remote-"+name, istioLabel, entries{name: fileWith(token)})
		}, kubeconfig.Cluster{Namespace: "fleet", Name: "remote-east", Entry: "east"}},
		{kubeconfig.ArgoCD, func(name, token string) *corev1.Secret {
			s := argoSecret(`{"bearerToken": "` + token + `", "tlsClientConfig": {"insecure": false}}`)
			if token == "exec" {
				s = argoSecret(`{"execProviderConfig": {"command": "absent", "apiVersion": "client.authentication.k8s.io/v1"}}`)
			}
			s.Name, s.Data["name"] = name, []byte(name)
			return s
		}, east},
	}
}

func forEachTool(t *testing.T, test func(*testing.T, tool)) {
	for _, tool := range tools() {
		t.Run(string(tool.format), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, tool) }) })
	}
}

func TestEachFormatIsReadWithOneOptionAndRefusesPlugins(t *testing.T) {
	forEachTool(t, func(t *testing.T, tool tool) {
		r := newRig(t, kubeconfig.Options{Format: tool.format}, tool.write("east", "one")).run()
		r.update(labelled("plain", "cluster=true", entries{"kubeconfig": block}))
		r.desires(tool.key.String())
		assert.Equal(t, "https://east.invalid", r.config.Host)
		r.update(tool.write("east", "two"))
		r.update(tool.write("east", "exec"))
		r.noted("start one", "stop one: restarted", "start two", "stop two: restarted")
		status, _ := r.lc.Status(tool.key)
		assert.ErrorContains(t, status.Err, "AllowExec")
		r.hub.Remove(tool.write("east", "exec"))
		r.desires()
	})
}

func TestEachFormatRotatesInPlaceAndNamesTwins(t *testing.T) {
	forEachTool(t, func(t *testing.T, tool tool) {
		r := newRig(t, kubeconfig.Options{Format: tool.format, RotateInPlace: true}, tool.write("east", "one")).run()
		r.update(tool.write("east", "two"))
		r.noted("start ")
		r.update(tool.write("copy", "two"))
		assert.ErrorContains(t, r.lc.Health().SourceErr, "same kubeconfig, such as "+tool.key.String())
		r.update(tool.write("east", "three"))
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestAMissingEntryIsExplainedByThoseThatTheSecretHas(t *testing.T) {
	forEachTool(t, func(t *testing.T, tool tool) {
		written := tool.write("east", "one")
		written.Name, written.Labels["cluster"] = "east", "true"
		r := newRig(t, kubeconfig.Options{}, written).run()
		r.refused(fmt.Sprintf("set Options.Format to %q", tool.format))
		for entry := range written.Data {
			r.refused(`"` + entry + `"`)
		}
		many := entries{}
		for i := range 5000 {
			many[fmt.Sprintf("%04d%s", i, strings.Repeat("x", 200))] = "x"
		}
		r.update(labelled("east", "cluster=true", many))
		r.refused("and 4992 more; Options.Key")
		assert.Equal(t, true, len(r.status().Err.Error()) < 1000)
	})
}

func TestClusterAPIsOtherSecretsAreSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		label, good := clusterAPILabel+"east", entries{"value": block}
		r := newRig(t, kubeconfig.Options{Format: kubeconfig.ClusterAPI}, labelled("east-kubeconfig", label, good)).run()
		for _, suffix := range []string{"ca", "etcd", "proxy", "sa", "apiserver-etcd-client"} {
			r.update(labelled("east-"+suffix, label, entries{"tls.crt": "x", "tls.key": "y"}))
		}
		r.update(labelled("east-md-0-x7k2p", label, entries{"value": "#cloud-config", "format": "cloud-config"}))
		r.update(labelled("east-admin-kubeconfig", label, good))
		r.update(labelled("east-user-kubeconfig", label, good))
		r.desires("fleet/east-kubeconfig")
		r.update(labelled("east-user-kubeconfig", label+"-user", entries{"value": file(server, plugin)}))
		r.update(labelled("power-user-kubeconfig", clusterAPILabel+"power-user", entries{"value": file(server, "token: two")}))
		r.desires("fleet/east-kubeconfig", "fleet/power-user-kubeconfig")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestEachEntryOfAnIstioSecretIsAClusterOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		data := entries{"a": file(server, "token: a")}
		r := newRig(t, kubeconfig.Options{Format: kubeconfig.Istio}, labelled("mesh", istioLabel, data)).run()
		data["b"], data["file"] = file(server, "token: b"), file(server, "tokenFile: absent")
		r.update(labelled("mesh", istioLabel, data))
		r.noted("start a", "start b")
		status, _ := r.lc.Status(kubeconfig.Cluster{Namespace: "fleet", Name: "mesh", Entry: "file"})
		assert.ErrorContains(t, status.Err, "AllowFiles")
		delete(data, "a")
		r.update(labelled("mesh", istioLabel, data))
		r.noted("stop a: removed")
		r.update(labelled("mesh", istioLabel, nil))
		r.noted("stop b: removed")
		r.desires("fleet/mesh")
	})
}

func TestAnIstioSecretWithTooManyEntriesKeepsItsClusters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one, many := entries{"a": block}, entries{}
		for i := range 1001 {
			many[fmt.Sprint(i)] = "x"
		}
		r := newRig(t, kubeconfig.Options{Format: kubeconfig.Istio}, labelled("mesh", istioLabel, many)).run()
		assert.Equal(t, lifecycle.Unknown, r.lc.Desire(kubeconfig.Cluster{Namespace: "fleet", Name: "mesh", Entry: "a"}))
		r.update(labelled("mesh", istioLabel, one))
		assert.NoError(t, r.lc.Health().SourceErr)
		r.update(labelled("mesh", istioLabel, many))
		r.noted("start s3cret")
		assert.ErrorContains(t, r.lc.Health().SourceErr, "Secret fleet/mesh: it has 1001 entries")
		r.hub.Remove(labelled("mesh", istioLabel, nil))
		r.noted("stop s3cret: removed")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestArgoCDsRepositoriesAndItsOwnClusterAreSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const own, label = "https://kubernetes.default.svc", "env=prod," + argoLabel
		repository := labelled("git", label+"repository", entries{"url": "https://git.invalid"})
		r := newRig(t, kubeconfig.Options{Format: kubeconfig.ArgoCD, Selector: "env=prod"}, repository).run()
		r.update(labelled("own", label+"cluster", entries{"server": own, "config": `{"tlsClientConfig":{"insecure":false}}`}))
		r.update(labelled("bare", label+"cluster", entries{"server": own}))
		r.update(argoSecret(`{"bearerToken": "unselected"}`))
		r.desires()
		r.update(labelled("own", label+"cluster", entries{"server": own, "config": `{"bearerToken": "one"}`}))
		r.noted("start one")
	})
}

func TestEachFieldOfArgoCDsConfigReachesTheClient(t *testing.T) {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("east.invalid", nil, nil)
	assert.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		encode := base64.StdEncoding.EncodeToString
		r := runArgo(t, allowAll, fmt.Sprintf(`{"username": "me", "password": "pw", "proxyUrl": "socks5://proxy.invalid", "disableCompression": true,
			"tlsClientConfig": {"serverName": "inner", "caData": %[1]q, "certData": %[1]q, "keyData": %[2]q}}`, encode(certPEM), encode(keyPEM)))
		c := r.config
		proxy, err := c.Proxy(&http.Request{})
		assert.NoError(t, err)
		assert.Equal(t, "me pw socks5://proxy.invalid true inner", fmt.Sprint(c.Username, " ", c.Password, " ", proxy, " ", c.DisableCompression, " ", c.ServerName))
		assert.Equal(t, [][]byte{certPEM, certPEM, keyPEM}, [][]byte{c.CAData, c.CertData, c.KeyData})

		r.update(argoSecret(`{"tlsClientConfig": {"insecure": true}, "awsAuthConfig": {"clusterName": "east", "roleARN": "arn", "profile": "ops"}}`))
		exec := r.config.ExecProvider
		assert.Equal(t, "argocd-k8s-auth aws --cluster-name east --role-arn arn --profile ops", exec.Command+" "+strings.Join(exec.Args, " "))
		assert.Equal(t, true, r.config.Insecure)

		r.update(argoSecret(`{"bearerToken": "unused", "execProviderConfig": {"command": "absent", "args": ["x"], "env": {"B": "2", "A": "1"},
			"apiVersion": "client.authentication.k8s.io/v1", "installHint": "ask", "provideClusterInfo": true, "config": {"id": 7}}}`))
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
			r.refused(want)
			assert.Equal(t, false, strings.Contains(fmt.Sprint(r.status()), "s3cret"))
		})
	}
}

// Offboarding records and shards depend on these two texts.
func TestAKeyWithoutAnEntryIsWrittenWithoutIt(t *testing.T) {
	text, err := json.Marshal(east)
	assert.NoError(t, err)
	assert.Equal(t, `{"Namespace":"fleet","Name":"east"}`, string(text))
	assert.Equal(t, "fleet/east", east.String())
}
