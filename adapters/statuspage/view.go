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
	funcs := template.FuncMap{"age": age, "in": in, "size": size, "phases": phaseNames, "marks": markNames}
	return template.Must(template.New("page").Funcs(funcs).Parse(pageTemplate))
}

// A view is what the template sees.
type view struct {
	report
	Query query
}

func (v view) First() int { return v.Query.Offset + 1 }
func (v view) Last() int  { return v.Query.Offset + len(v.Keys) }

// SourcesThatAreWell returns those of this page that are, or those that are not.
func (v view) SourcesThatAreWell(are bool) (some []sourceReport) {
	for _, s := range v.Sources {
		if s.IsWell() == are {
			some = append(some, s)
		}
	}
	return some
}

// Columns returns the subscribers of the key that has the most, since only a key that has
// departure steps has the last.
func (v view) Columns() (most []subscriberReport) {
	for _, key := range v.Keys {
		if len(key.Subscribers) > len(most) {
			most = key.Subscribers
		}
	}
	return most
}

func age(t time.Time) string { return rounded(time.Since(t)) }
func in(t time.Time) string  { return rounded(time.Until(t)) }

func size(bytes int64) string {
	switch {
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	case bytes < 1<<30:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}

func rounded(d time.Duration) string {
	if d < 10*time.Second {
		return max(d, 0).Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
