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

func report(out io.Writer, w workload, description string, results map[string][]result) error {
	median := func(name, column string) float64 {
		var values []float64
		for _, r := range results[name] {
			if value, ok := r[column]; ok {
				values = append(values, value)
			}
		}
		return quantile(values, 0.5)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\nReads are in CPU time, the garbage collector's included.\n\n", description)
	fmt.Fprintf(table, "medians\t%s\n", strings.Join(w.columns, "\t"))
	for _, c := range w.contenders {
		fmt.Fprint(table, c.name)
		for _, column := range w.columns {
			fmt.Fprint(table, "\t", figure(median(c.name, column)))
		}
		fmt.Fprintln(table)
	}
	fmt.Fprintln(table)
	for _, t := range w.targets {
		ratio, name, verdict := median(t.of, t.column), t.of, "met"
		if t.over != "" {
			ratio /= median(t.over, t.overColumn())
			name += " / " + t.over
		}
		if ratio > t.most {
			verdict = "MISSED"
		}
		if !math.IsNaN(ratio) {
			fmt.Fprintf(table, "%s\t%s\t%.3f\tat most %g\t%s\n", t.column, name, ratio, t.most, verdict)
		}
	}
	fmt.Fprintln(table)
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
