package prommetrics_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure/tenure/adapters/prommetrics"
	"github.com/tenure/tenure/lifecycle"
)

// The series tenure_keys counts the keys in each phase.
func Example() {
	lc := lifecycle.New[string](lifecycle.Options{})
	// A program serves its registry with promhttp.HandlerFor.
	registry := prometheus.NewRegistry()
	registry.MustRegister(prommetrics.New(lc, prommetrics.Options{}))

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { _ = lc.Run(ctx, nil) })
	for _, namespace := range []string{"blue", "red"} {
		if err := lc.Add(ctx, namespace); err != nil {
			log.Fatal(err)
		}
	}

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() != "tenure_keys" {
			continue
		}
		for _, series := range family.GetMetric() {
			phase := series.GetLabel()[0].GetValue()
			fmt.Println(phase, series.GetGauge().GetValue())
		}
	}
	// Output:
	// Active 2
	// Degraded 0
	// Failed 0
	// Pending 0
	// Starting 0
	// Stopping 0
}
