package main

import (
	"context"
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
	"github.com/tenure/tenure/resolver/shard"
)

const name = "tenure-operator"

func newTenants(config *rest.Config, opts options) (tenants *controllerruntime.Tenants, err error) {
	if opts.shards == 0 && opts.stateNamespace == "" && opts.holdBinding == "" {
		return controllerruntime.New(controllerruntime.Options{Selector: opts.selector})
	}
	if selector, err := labels.Parse(opts.selector); err != nil || selector.Empty() {
		return nil, fmt.Errorf("-selector %q is empty or invalid", opts.selector)
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	all := controllerruntime.Options{Source: resolver.Namespaces(core.Namespaces(), opts.selector)}
	drain := func(ctx context.Context, namespace string) error {
		return tenants.Drain(ctx, namespace, []string{finalizer}, &corev1.ConfigMap{})
	}

	var holder *rights.Holder
	if opts.holdBinding != "" {
		client, err := dynamic.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		holder, err = rights.New(client, rights.Options{Binding: opts.holdBinding, Finalizer: "example.com/rights", Finished: drain})
		if err != nil {
			return nil, fmt.Errorf("-hold-binding: %w", err)
		}
		all.Before = holder
	}
	if opts.stateNamespace != "" {
		if problems := validation.IsDNS1123Label(opts.stateNamespace); len(problems) > 0 {
			return nil, fmt.Errorf("-state-namespace %q: %s", opts.stateNamespace, problems[0])
		}
		all.Source, err = offboard.New(all.Source, offboard.Options[string]{
			Records: core.ConfigMaps(opts.stateNamespace), Name: name,
			Drain: drain,
			Departed: func(ctx context.Context, d offboard.Departure[string]) error {
				slog.Info("departed", "namespace", d.Key, "reason", d.Reason)
				if holder == nil || d.Reason != offboard.Deselected {
					return nil
				}
				return holder.Release(ctx, d.Key)
			},
		})
		if err != nil {
			return nil, err
		}
	}
	if opts.shards != 0 {
		all.Source, err = shard.New(config, all.Source, shard.Options{Namespace: opts.leaseNamespace, Name: name, Shards: opts.shards})
		if err != nil {
			return nil, err
		}
	}
	return controllerruntime.New(all)
}
