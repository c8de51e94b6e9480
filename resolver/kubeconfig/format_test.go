package kubeconfig_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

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
	s := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: name, Labels: set},
		Data:       map[string][]byte{},
	}
	for entry, value := range data {
		s.Data[entry] = []byte(value)
	}
	return s
}

func (r *rig) expectDesired(want ...string) {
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
				s = argoSecret(`{"execProviderConfig": {"command": "absent",
					"apiVersion": "client.authentication.k8s.io/v1"}}`)
			}
			s.Name = name
			s.Data["name"] = []byte(name)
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
		r.update(labelled("plain", "cluster=true", entries{"kubeconfig": blockStyle}))
		r.expectDesired(tool.key.String())
		assert.Equal(t, "https://east.invalid", r.config.Host)
		r.update(tool.write("east", "two"))
		r.update(tool.write("east", "exec"))
		r.expect("start one", "stop one: restarted", "start two", "stop two: restarted")
		status, _ := r.lc.Status(tool.key)
		assert.ErrorContains(t, status.Err, "AllowExec")
		r.hub.Remove(tool.write("east", "exec"))
		r.expectDesired()
	})
}

func TestEachFormatRotatesInPlaceAndNamesDuplicates(t *testing.T) {
	forEachTool(t, func(t *testing.T, tool tool) {
		r := newRig(t, kubeconfig.Options{Format: tool.format, RotateInPlace: true}, tool.write("east", "one")).run()
		r.update(tool.write("east", "two"))
		r.expect("start ")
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
		r.expectRefused(fmt.Sprintf("set Options.Format to %q", tool.format))
		for entry := range written.Data {
			r.expectRefused(`"` + entry + `"`)
		}
		many := entries{}
		for i := range 5000 {
			many[fmt.Sprintf("%04d%s", i, strings.Repeat("x", 200))] = "x"
		}
		r.update(labelled("east", "cluster=true", many))
		r.expectRefused("and 4992 more; Options.Key")
		assert.Equal(t, true, len(r.status().Err.Error()) < 1000)
	})
}

func TestClusterAPIsOtherSecretsAreSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		label := clusterAPILabel + "east"
		good := entries{"value": blockStyle}
		r := newRig(t, kubeconfig.Options{Format: kubeconfig.ClusterAPI}, labelled("east-kubeconfig", label, good)).run()
		for _, suffix := range []string{"ca", "etcd", "proxy", "sa", "apiserver-etcd-client"} {
			r.update(labelled("east-"+suffix, label, entries{"tls.crt": "x", "tls.key": "y"}))
		}
		r.update(labelled("east-md-0-x7k2p", label, entries{"value": "#cloud-config", "format": "cloud-config"}))
		r.update(labelled("east-admin-kubeconfig", label, good))
		r.update(labelled("east-user-kubeconfig", label, good))
		r.expectDesired("fleet/east-kubeconfig")
		r.update(labelled("east-user-kubeconfig", label+"-user", entries{"value": file(server, plugin)}))
		r.update(labelled("power-user-kubeconfig", clusterAPILabel+"power-user", entries{
			"value": file(server, "token: two"),
		}))
		r.expectDesired("fleet/east-kubeconfig", "fleet/power-user-kubeconfig")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestEachEntryOfAnIstioSecretIsAClusterOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		data := entries{"a": file(server, "token: a")}
		r := newRig(t, kubeconfig.Options{Format: kubeconfig.Istio}, labelled("mesh", istioLabel, data)).run()
		data["b"], data["file"] = file(server, "token: b"), file(server, "tokenFile: absent")
		r.update(labelled("mesh", istioLabel, data))
		r.expect("start a", "start b")
		status, _ := r.lc.Status(kubeconfig.Cluster{Namespace: "fleet", Name: "mesh", Entry: "file"})
		assert.ErrorContains(t, status.Err, "AllowFiles")
		delete(data, "a")
		r.update(labelled("mesh", istioLabel, data))
		r.expect("stop a: removed")
		r.update(labelled("mesh", istioLabel, nil))
		r.expect("stop b: removed")
		r.expectDesired("fleet/mesh")
	})
}

func TestAnIstioSecretWithTooManyEntriesKeepsItsClusters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one, many := entries{"a": blockStyle}, entries{}
		for i := range 1001 {
			many[fmt.Sprint(i)] = "x"
		}
		r := newRig(t, kubeconfig.Options{Format: kubeconfig.Istio}, labelled("mesh", istioLabel, many)).run()
		assert.Equal(t, lifecycle.Unknown, r.lc.Desire(kubeconfig.Cluster{Namespace: "fleet", Name: "mesh", Entry: "a"}))
		r.update(labelled("mesh", istioLabel, one))
		assert.NoError(t, r.lc.Health().SourceErr)
		r.update(labelled("mesh", istioLabel, many))
		r.expect("start s3cret")
		assert.ErrorContains(t, r.lc.Health().SourceErr, "Secret fleet/mesh: it has 1001 entries")
		r.hub.Remove(labelled("mesh", istioLabel, nil))
		r.expect("stop s3cret: removed")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

// Offboarding records and shards depend on these two texts.
func TestAKeyWithoutAnEntryIsWrittenWithoutIt(t *testing.T) {
	text, err := json.Marshal(east)
	assert.NoError(t, err)
	assert.Equal(t, `{"Namespace":"fleet","Name":"east"}`, string(text))
	assert.Equal(t, "fleet/east", east.String())
}
