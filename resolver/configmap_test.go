package resolver_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A tenantList edits the ConfigMap "tenants".
type tenantList struct {
	cluster
	t *testing.T
}

func newTenantList(t *testing.T, text string) tenantList {
	l := tenantList{newCluster(), t}
	l.write(text)
	return l
}

func (l tenantList) run() *rig {
	return run(l.t, lifecycle.DispatchRemove, resolver.ConfigMap(l.ConfigMaps("system"), "tenants", "list"))
}

func (l tenantList) write(text string) {
	l.put("tenants", corev1.ConfigMap{Data: map[string]string{"list": text}})
}

func (l tenantList) put(name string, obj corev1.ConfigMap) {
	obj.Namespace = "system"
	obj.Name = name
	l.Put(&obj)
}

func (l tenantList) delete(name string) {
	l.Remove(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: name}})
}

func TestConfigMapEditsTouchOnlyTheNamesThatChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newTenantList(t, "a,b")
		r := l.run()
		r.expect("start a", "start b")
		l.write("b,c")
		r.expect("stop a: removed", "start c")
		r.expectLive("b", "c")

		l.put("other", corev1.ConfigMap{Data: map[string]string{"list": "x"}})
		l.delete("other")
		r.expect()
		assert.NoError(t, r.lc.Health().SourceErr)

		l.write("[]")
		r.expect("stop b: removed", "stop c: removed")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestConfigMapSpellingsRestartNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newTenantList(t, "a,b")
		r := l.run()
		r.expect("start a", "start b")
		for _, text := range []string{
			"b;a", " a  b ", "a\nb\n", "a\r\nb\r\n", "\uFEFFa,b", `["a", 'b']`, "- a\n- b", ",a,,b,", "a,b,a",
			"a # c\nb",
		} {
			l.write(text)
			r.expect()
			assert.NoError(t, r.lc.Health().SourceErr)
		}
	})
}

func TestBrokenConfigMapShowsInHealthAndEvictsNobody(t *testing.T) {
	for name, test := range map[string]struct {
		edit func(tenantList)
		want string
	}{
		"invalid name":  {func(l tenantList) { l.write("a,Bad_Name,c") }, `"Bad_Name"`},
		"empty entry":   {func(l tenantList) { l.write(`["", "a"]`) }, "resolver.Namespaces"},
		"star":          {func(l tenantList) { l.write("*") }, "resolver.Namespaces"},
		"cut short":     {func(l tenantList) { l.write(`["a",`) }, "is not valid"},
		"blank":         {func(l tenantList) { l.write(" ,\r\n") }, "blank"},
		"commented out": {func(l tenantList) { l.write("# a, b") }, "blank"},
		"missing key":   {func(l tenantList) { l.put("tenants", corev1.ConfigMap{}) }, `no key "list"`},
		"binary": {
			func(l tenantList) { l.put("tenants", corev1.ConfigMap{BinaryData: map[string][]byte{"list": {0xff}}}) },
			"binaryData",
		},
		"deleted": {func(l tenantList) { l.delete("tenants") }, "ConfigMap tenants: it does not exist"},
	} {
		t.Run(name+" while running", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newTenantList(t, "a,b")
				r := l.run()
				r.expect("start a", "start b")
				test.edit(l)
				time.Sleep(time.Hour)
				r.expect()
				r.expectLive("a", "b")
				assert.ErrorContains(t, r.lc.Health().SourceErr, test.want)
				assert.Equal(t, true, r.lc.Health().Ready)

				l.write("a,c")
				r.expect("stop b: removed", "start c")
				assert.NoError(t, r.lc.Health().SourceErr)
			})
		})
		t.Run(name+" at boot", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newTenantList(t, "a,b")
				test.edit(l)
				r := l.run()
				r.expect()
				assert.ErrorContains(t, r.lc.Health().SourceErr, test.want)
				assert.Equal(t, false, r.Synced())

				l.write("a")
				r.expect("start a")
				assert.NoError(t, r.lc.Health().SourceErr)
				assert.Equal(t, true, r.lc.Health().Ready)
			})
		})
	}
}

func TestConfigMapThatSaysNoneIsReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, true, newTenantList(t, "[]").run().lc.Health().Ready)
	})
}

func TestConfigMapSourceCatchesUpAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newTenantList(t, "a")
		r := l.run()
		r.expect("start a")
		l.forbid()
		time.Sleep(time.Minute)
		l.write("b")
		r.expect()
		assert.ErrorContains(t, r.lc.Health().SourceErr, "forbidden")

		l.Fail(nil)
		time.Sleep(time.Minute)
		r.expect("stop a: removed", "start b")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestConfigMapSourceRefusesBadArguments(t *testing.T) {
	client := newCluster().ConfigMaps("system")
	for want, source := range map[string]lifecycle.Source[string]{
		"needs a client":   resolver.ConfigMap(nil, "tenants", "list"),
		"ConfigMap's name": resolver.ConfigMap(client, "", "list"),
		"a key":            resolver.ConfigMap(client, "tenants", ""),
		`"system/tenants"`: resolver.ConfigMap(client, "system/tenants", "list"),
		`"my list"`:        resolver.ConfigMap(client, "tenants", "my list"),
	} {
		synctest.Test(t, func(t *testing.T) {
			assert.ErrorContains(t, runToError(t, source), want)
		})
	}
}

func TestATemplatesUnsetListEvictsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list := newTenantList(t, "a")
		r := list.run()
		r.expect("start a")
		for _, text := range []string{
			"null", "map[]", "\uFEFFnull\r\n", "---\nnull # none\n", "null,map[]", "[null]", "- null", "<no value>",
			"<nil>", "~",
		} {
			list.write(text)
			r.expect()
			if r.lc.Health().SourceErr == nil {
				t.Errorf("%q is no error", text)
			}
		}
		list.write(`a, "null"`)
		r.expect("start null")
		list.write(`"null"`)
		r.expect("stop a: removed")
		var invalid strings.Builder
		for i := range 10_000 {
			fmt.Fprintf(&invalid, "Bad_%d,", i)
		}
		list.write(invalid.String())
		r.expect()
		assert.Equal(t, true, len(r.lc.Health().SourceErr.Error()) < 10_000)
	})
}
