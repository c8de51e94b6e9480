package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A target bounds one contender's figure as a multiple of another's, or by itself if over is empty.
type target struct {
	column, of, over string
	most             float64
}

// overColumn is the column of the figure that t divides by.
func (t target) overColumn() string {
	if t.column == redials {
		return dials
	}
	return t.column
}

func targets() []target {
	return []target{
		{goroutines, "tenure-reflector", "cr-list", 0.20},
		{memory, "tenure-reflector", "cr-list", 0.16},
		{ready, "tenure-reflector", "cr-list", 0.4},
		{ready, "tenure-reflector", "reflectors", 1.1},
		{ready, "tenure-reflector-http1", "", 20},
		{ready, "tenure-reflector-writer", "cr-list-writer", 1},
		{dials, "tenure-reflector", "cr-list", 0.2},
		{redials, "tenure-reflector-restart", "tenure-reflector-restart", 2},
		{addMedian, "tenure-reflector", "reflectors", 1.25},
		{addMedian, "tenure-reflector-watchlist", "reflectors-watchlist", 1.25},
		{memory, "tenure-factory", "factories", 1.15},
		{memory, "tenure-clusterwide", "cr-clusterwide", 1.5},
		{goroutines, "tenure-cache", "cr-list", 0.35},
		{memory, "tenure-cache", "cr-list", 0.18},
		{getOne, "tenure-cache", "cr-list", 1},
		{listOne, "tenure-cache", "cr-list", 1},
		{listAll, "tenure-cache", "cr-list", 1},
		{memory, "tenure-cache-clusterwide", "cr-clusterwide", 1.75},
		{getOne, "tenure-cache", "cr-clusterwide", 1.5},
		{listOne, "tenure-cache", "cr-clusterwide", 1.5},
		{getOne, "tenure-cache-clusterwide", "cr-clusterwide", 1.5},
		{listOne, "tenure-cache-clusterwide", "cr-clusterwide", 1.5},
	}
}

func report(out io.Writer, w workload, field []contender, results map[string][]result) error {
	median := func(name, column string) float64 {
		var values []float64
		for _, r := range results[name] {
			if value, ok := r[column]; ok {
				values = append(values, value)
			}
		}
		return quantile(values, 0.5)
	}
	columns := []string{goroutines, memory, ready, dials, addMedian, addP99, addCalls, labelled, getOne, listOne, listAll, loneLabel, writeRate, redials}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%d namespaces, medians\t%s\n", w.namespaces, strings.Join(columns, "\t"))
	for _, c := range field {
		fmt.Fprint(table, c.name)
		for _, column := range columns {
			fmt.Fprint(table, "\t", figure(median(c.name, column)))
		}
		fmt.Fprintln(table)
	}
	fmt.Fprintln(table)
	for _, t := range targets() {
		ratio, name, verdict := median(t.of, t.column), t.of, "met"
		if t.over != "" {
			ratio /= median(t.over, t.overColumn())
			name += " / " + t.over
		}
		if ratio > t.most {
			verdict = "MISSED"
		}
		if !math.IsNaN(ratio) {
			fmt.Fprintf(table, "%s\t%s\t%.3f\tat most %.2f\t%s\n", t.column, name, ratio, t.most, verdict)
		}
	}
	return table.Flush()
}

func figure(value float64) string {
	switch {
	case math.IsNaN(value):
		return "-"
	case value >= 100:
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'f', 2, 64)
}

// quantile uses the nearest rank, and is NaN for no values.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(values))[int(math.Ceil(q*float64(len(values))))-1]
}
