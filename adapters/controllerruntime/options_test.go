package controllerruntime_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/resolver"
)

func TestNewRefusesBadOptions(t *testing.T) {
	for text, opts := range map[string]controllerruntime.Options{
		"set either":                  {},
		"Options.Selector":            {Selector: " "},
		"Options.Source":              {Selector: "a=b", Source: resolver.Static("a")},
		"unset value":                 {Selector: "null"},
		"never match":                 {Selector: "team=a,team=b"},
		"invalid label selector":      {Selector: "a in"},
		`Finalizers "a.io/x, a.io/y"`: {Selector: "a=b", Finalizers: []string{"a.io/x, a.io/y"}},
		`Finalizers ""`:               {Selector: "a=b", Finalizers: []string{""}},
		`Records.Name ""`:             {Selector: "a=b", Records: controllerruntime.Records{Namespace: "own"}},
		`Records.Namespace ""`:        {Selector: "a=b", Records: controllerruntime.Records{Name: "app"}},
		"negative":                    {Selector: "a=b", Finalizers: []string{"a.io/x"}, GracePeriod: -1},
		"DrainTimeout need":           {Selector: "a=b", DrainTimeout: time.Hour},
		"Rights needs":                {Selector: "a=b", Rights: rights.Options{Binding: "app", Finalizer: "a.io/rights"}},
		"Options.Binding": {
			Selector: "a=b", Finalizers: []string{"a.io/x"}, Rights: rights.Options{Finalizer: "a.io/rights"},
		},
		"must not be one of": {
			Selector: "a=b", Finalizers: []string{"a.io/x"}, Rights: rights.Options{Binding: "app", Finalizer: "a.io/x"},
		},
	} {
		_, err := controllerruntime.New(opts)
		wantError(t, err, text)
	}
}

func TestNewCacheRefusesOptionsByName(t *testing.T) {
	tenants, err := controllerruntime.New(controllerruntime.Options{Selector: "a=b"})
	must(t, err)
	config := newFakeServer().config()
	for name, opts := range map[string]cache.Options{
		"DefaultNamespaces": {DefaultNamespaces: map[string]cache.Config{"Not Valid": {}}},
		"NewInformer":       {NewInformer: toolscache.NewSharedIndexInformer},
		"ByObject:":         {Scheme: runtime.NewScheme(), ByObject: map[client.Object]cache.ByObject{&corev1.Pod{}: {}}},
	} {
		_, err := tenants.NewCache(config, opts)
		wantError(t, err, "cache.Options."+name)
	}
	_, err = tenants.NewCache(nil, cache.Options{})
	wantError(t, err, "nil")
	_, err = tenants.NewCache(config, cache.Options{})
	must(t, err) // a refusal does not use the Tenants up
}
