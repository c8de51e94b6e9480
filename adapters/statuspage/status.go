package statuspage

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

//go:embed page.html
var pageTemplate string

// pageSize keeps a browser quick at any number of keys.
const pageSize = 200

// Options configure Status. The zero value works.
type Options struct {
	// Details is called for each request, and returns facts about the process
	// to show above the keys, such as the shards that it holds.
	Details func() map[string]string
	// CountsOnly leaves out all that could name a tenant: the keys, the source's error and
	// the search by key. It is for a server that anyone may reach.
	CountsOnly bool
}

// Status serves every key by subscriber, troubled keys first. A key that is stuck
// comes with the stacks of its goroutines. The answer is JSON, or one
// self-contained HTML page if the client asks for text/html. It takes these query
// parameters:
//
//   - key: only keys that contain this text
//   - phase: only keys in this phase
//   - limit, offset: a window; the page shows 200 keys at a time, and JSON all
//   - format: json or html, whatever the Accept header says
func Status[K comparable](l *lifecycle.Lifecycle[K], opts Options) http.Handler {
	page := template.Must(template.New("page").Funcs(template.FuncMap{"age": age, "in": in, "size": size}).Parse(pageTemplate))
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		q, err := parseQuery(req)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		var r report
		if opts.CountsOnly {
			r = newCounts(l)
		} else {
			r = newReport(l, q)
		}
		if opts.Details != nil {
			r.Details = opts.Details()
		}
		h := w.Header()
		h.Set("Cache-Control", "no-store")
		h.Set("Vary", "Accept")
		h.Set("X-Content-Type-Options", "nosniff")
		// A write fails only when the client has gone.
		if !q.html {
			h.Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(r)
			return
		}
		h.Set("Content-Type", "text/html; charset=utf-8")
		h.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'")
		_ = page.Execute(w, view{r, q})
	})
}

type query struct {
	Key, Phase    string
	Limit, Offset int
	html          bool
}

func parseQuery(req *http.Request) (query, error) {
	values := req.URL.Query()
	q := query{Key: strings.TrimSpace(values.Get("key")), html: strings.Contains(req.Header.Get("Accept"), "text/html")}
	switch format := values.Get("format"); format {
	case "":
	case "json", "html":
		q.html = format == "html"
	default:
		return q, fmt.Errorf("format must be json or html, not %q", format)
	}
	if name := values.Get("phase"); name != "" {
		i := slices.IndexFunc(phases(), func(p lifecycle.Phase) bool { return strings.EqualFold(p.String(), name) })
		if i < 0 {
			return q, fmt.Errorf("phase must be one of %v, not %q", phases(), name)
		}
		q.Phase = phases()[i].String()
	}
	for name, number := range map[string]*int{"limit": &q.Limit, "offset": &q.Offset} {
		if text := values.Get(name); text != "" {
			n, err := strconv.ParseUint(text, 10, 30)
			if err != nil {
				return q, fmt.Errorf("%s must be a whole number, not %q", name, text)
			}
			*number = int(n)
		}
	}
	if q.html && q.Limit == 0 {
		q.Limit = pageSize
	}
	return q, nil
}

// A view is what the template sees.
type view struct {
	report
	Query query
}

func (v view) Phases() (names []string) {
	for _, phase := range phases() {
		names = append(names, phase.String())
	}
	return names
}

func (v view) First() int { return v.Query.Offset + 1 }
func (v view) Last() int  { return v.Query.Offset + len(v.Keys) }

// Turn returns the link to the page that is so many further on.
func (v view) Turn(pages int) string {
	q := v.Query
	return "?" + url.Values{
		"format": {"html"}, "key": {q.Key}, "phase": {q.Phase},
		"limit": {strconv.Itoa(q.Limit)}, "offset": {strconv.Itoa(max(0, q.Offset+pages*q.Limit))},
	}.Encode()
}

func age(t time.Time) string { return rounded(time.Since(t)) }
func in(t time.Time) string  { return rounded(time.Until(t)) }

func size(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

func rounded(d time.Duration) string {
	if d < 10*time.Second {
		return max(d, 0).Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
