package main

import (
	"fmt"

	"k8s.io/apimachinery/pkg/labels"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/shard"
)

const name = "tenure-operator"

func newTenants(config *rest.Config, opts options) (*controllerruntime.Tenants, error) {
	if opts.shards == 0 {
		return controllerruntime.New(controllerruntime.Options{Selector: opts.selector})
	}
	if selector, err := labels.Parse(opts.selector); err != nil || selector.Empty() {
		return nil, fmt.Errorf("-selector %q is empty or invalid", opts.selector)
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	source, err := shard.New(config, resolver.Namespaces(core.Namespaces(), opts.selector),
		shard.Options{Namespace: opts.leaseNamespace, Name: name, Shards: opts.shards})
	if err != nil {
		return nil, err
	}
	return controllerruntime.New(controllerruntime.Options{Source: source})
}
