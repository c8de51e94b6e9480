package resolver_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func ExampleConfigMap() {
	clientset := fake.NewSimpleClientset(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "tenants"},
		Data:       map[string]string{"namespaces": "- shop\n- mail # since March\n"},
	})
	live := resolver.New(resolver.ConfigMap(clientset.CoreV1().ConfigMaps("system"), "tenants", "namespaces"))

	lc := lifecycle.New[string](lifecycle.Options{})
	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, live) }()

	if err := lc.WaitReady(ctx); err != nil {
		panic(err)
	}
	fmt.Println(slices.Sorted(slices.Values(live.Snapshot())))
	shutDown()
	<-ran
	// Output: [mail shop]
}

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
	obj.Namespace, obj.Name = "system", name
	l.Put(&obj)
}

func (l tenantList) delete(name string) {
	l.Remove(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: name}})
}

func TestConfigMapEditsTouchOnlyTheNamesThatChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newTenantList(t, "a,b")
		r := l.run()
		r.noted("start a", "start b")
		l.write("b,c")
		r.noted("stop a: removed", "start c")
		r.live("b", "c")

		l.put("other", corev1.ConfigMap{Data: map[string]string{"list": "x"}})
		l.delete("other")
		r.noted()
		assert.NoError(t, r.lc.Health().SourceErr)

		l.write("[]")
		r.noted("stop b: removed", "stop c: removed")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestConfigMapSpellingsRestartNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newTenantList(t, "a,b")
		r := l.run()
		r.noted("start a", "start b")
		for _, text := range []string{"b;a", " a  b ", "a\nb\n", "a\r\nb\r\n", "\uFEFFa,b", `["a", 'b']`, "- a\n- b", ",a,,b,", "a,b,a", "a # c\nb"} {
			l.write(text)
			r.noted()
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
		"binary":        {func(l tenantList) { l.put("tenants", corev1.ConfigMap{BinaryData: map[string][]byte{"list": {0xff}}}) }, "binaryData"},
		"deleted":       {func(l tenantList) { l.delete("tenants") }, "ConfigMap tenants: it does not exist"},
	} {
		t.Run(name+" while running", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newTenantList(t, "a,b")
				r := l.run()
				r.noted("start a", "start b")
				test.edit(l)
				time.Sleep(time.Hour)
				r.noted()
				r.live("a", "b")
				assert.ErrorContains(t, r.lc.Health().SourceErr, test.want)
				assert.Equal(t, true, r.lc.Health().Ready)

				l.write("a,c")
				r.noted("stop b: removed", "start c")
				assert.NoError(t, r.lc.Health().SourceErr)
			})
		})
		t.Run(name+" at boot", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newTenantList(t, "a,b")
				test.edit(l)
				r := l.run()
				r.noted()
				assert.ErrorContains(t, r.lc.Health().SourceErr, test.want)
				assert.Equal(t, false, r.Synced())

				l.write("a")
				r.noted("start a")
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
		r.noted("start a")
		l.forbid()
		time.Sleep(time.Minute)
		l.write("b")
		r.noted()
		assert.ErrorContains(t, r.lc.Health().SourceErr, "forbidden")

		l.Fail(nil)
		time.Sleep(time.Minute)
		r.noted("stop a: removed", "start b")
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
			assert.ErrorContains(t, lifecycle.New[string](lifecycle.Options{}).Run(t.Context(), source), want)
		})
	}
}
