package statuspage

import (
	_ "embed"
	"fmt"
	"html/template"
	"time"
)

//go:embed page.html
var pageTemplate string

func newPage() *template.Template {
	funcs := template.FuncMap{"age": age, "until": until, "size": size, "phases": phaseNames, "marks": markNames}
	return template.Must(template.New("page").Funcs(funcs).Parse(pageTemplate))
}

// A view is what the template sees.
type view struct {
	report
	Query query
}

// First and Last number the keys on this page, from 1.
func (v view) First() int { return v.Query.Offset + 1 }
func (v view) Last() int  { return v.Query.Offset + len(v.Keys) }

// SourcesByHealth returns the healthy sources on this page, or the others.
func (v view) SourcesByHealth(healthy bool) (sources []sourceReport) {
	for _, s := range v.Sources {
		if s.IsHealthy() == healthy {
			sources = append(sources, s)
		}
	}
	return sources
}

// Columns returns the subscribers that head the table. They are those of the key that has the most, because
// the last one, "offboarding", appears only in a key that has departure steps.
func (v view) Columns() (most []subscriberReport) {
	for _, key := range v.Keys {
		if len(key.Subscribers) > len(most) {
			most = key.Subscribers
		}
	}
	return most
}

func age(t time.Time) string   { return rounded(time.Since(t)) }
func until(t time.Time) string { return rounded(time.Until(t)) }

func size(bytes int64) string {
	switch {
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	case bytes < 1<<30:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}

// rounded formats d to a tenth of a second if it is short, and otherwise to a second.
func rounded(d time.Duration) string {
	if d < 10*time.Second {
		return max(d, 0).Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
