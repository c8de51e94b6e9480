package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure/tenure/adapters/prommetrics"
	"github.com/tenure/tenure/lifecycle"
)

func main() {
	ctx, lc, registry := context.Background(), lifecycle.New[string](lifecycle.Options{}), prometheus.NewRegistry()
	registry.MustRegister(prommetrics.New(lc, prommetrics.Options{KeyLabel: true}))
	err := lc.Register("app", lifecycle.Funcs[string]{Remove: func(ctx context.Context, ns string) error {
		fmt.Printf("stop %s: %v\n", ns, lifecycle.CauseOf(ctx))
		return nil
	}})
	go lc.Run(ctx, nil)
	err = errors.Join(err, lc.Add(ctx, "blue"))
	families, gatherErr := registry.Gather()
	for _, family := range families {
		if family.GetName() == "tenure_key_phase" {
			fmt.Println("start", family.GetMetric()[0].GetLabel()[0].GetValue())
		}
	}
	if err := errors.Join(err, gatherErr, lc.Remove(ctx, "blue")); err != nil {
		panic(err)
	}
}
