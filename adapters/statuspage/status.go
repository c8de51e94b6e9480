package statuspage

import (
	"encoding/json"
	"net/http"

	"github.com/tenure/tenure/lifecycle"
)

// Options configure Status. The zero value works.
type Options struct {
	// Details is called for each request, and returns facts about the process
	// to show above the keys, such as the shards that it holds.
	Details func() map[string]string
	// CountsOnly leaves out all that could name a tenant: the keys, the sources, the errors and
	// the search by key. It is for a server that anyone may reach.
	CountsOnly bool
}

// Status serves the state of each source and cluster, and of each key by subscriber, with those in
// trouble first. A key that is stuck comes with the stacks of its goroutines. The answer is JSON,
// or one self-contained HTML page if the client asks for text/html. It takes these query
// parameters:
//
//   - key: only keys that contain this text
//   - phase: only keys in this phase
//   - mark: only keys that are stuck, a holdup, departureFails, held or draining
//   - sort: trouble, or bytes for the largest keys first
//   - limit, offset: a window on the keys, which holds 200 by default
//   - sourceOffset: where the window of 200 sources begins
//   - format: json or html, whatever the Accept header says
func Status[K comparable](l *lifecycle.Lifecycle[K], opts Options) http.Handler {
	page := newPage()
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		q, err := parseQuery(req)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		var r report
		if opts.CountsOnly {
			r = newCountsOnlyReport(l)
		} else {
			r = newReport(l, q)
		}
		if opts.Details != nil {
			r.Details = opts.Details()
		}
		header := w.Header()
		header.Set("Cache-Control", "no-store")
		header.Set("Vary", "Accept")
		header.Set("X-Content-Type-Options", "nosniff")
		// The errors of the writes are ignored, because one fails only when the client has gone.
		if !q.html {
			header.Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(r)
			return
		}
		header.Set("Content-Type", "text/html; charset=utf-8")
		header.Set("Content-Security-Policy",
			"default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'")
		_ = page.Execute(w, view{report: r, Query: q})
	})
}
