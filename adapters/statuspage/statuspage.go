// Package statuspage serves a Lifecycle's health, readiness and status over HTTP.
//
// The status holds keys, errors and stacks, and has no access control. Serve it
// where you serve pprof.
package statuspage

import (
	"fmt"
	"net/http"

	"github.com/tenure/tenure/lifecycle"
)

// Health answers 200 until l begins to shut down, as it does when its source
// fails for good, and then 503. No key and no outage affects it, because a
// restart would mend neither.
func Health[K comparable](l *lifecycle.Lifecycle[K]) http.Handler {
	return probe(func() string {
		if l.Health().ShutDown {
			return shuttingDown
		}
		return ""
	})
}

// Ready answers 200 from when the source has synced and each initial key has
// succeeded or failed once, until shutdown. Otherwise it answers 503, and says
// why. One bad key never makes it fail.
func Ready[K comparable](l *lifecycle.Lifecycle[K]) http.Handler {
	return probe(func() string { return whyNotReady(l.Health()) })
}

const shuttingDown = "shutting down"

// whyNotReady returns "" if the Lifecycle is ready.
func whyNotReady(h lifecycle.Health) string {
	switch {
	case h.ShutDown:
		return shuttingDown
	case !h.Running:
		return "not started"
	case !h.Synced && h.SourceErr != nil:
		return "the source has not synced: " + h.SourceErr.Error()
	case !h.Synced:
		return "the source has not synced"
	case !h.Ready:
		return "the initial keys are still starting"
	}
	return ""
}

// probe answers 503 with the text that problem returns, or 200 if that is empty.
func probe(problem func() string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		if text := problem(); text != "" {
			http.Error(w, text, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
}
