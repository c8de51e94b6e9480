package router

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/gorilla/mux"
)

// A route is one pattern of a trigger. A prefix that does not end in a slash
// has two: itself, and everything below it.
type route struct {
	trigger *trigger
	slot    slot
	path    string
	subtree bool
	// Set for a template only. pattern does not depend on the variables' names.
	pattern *regexp.Regexp
	names   []string // one for each of pattern's groups

	lost loss // guarded by the table's lock
}

// A loss is the first method for which an older trigger has the same route.
type loss struct {
	to     *trigger // nil for none
	method string
}

// A slot is where the table keeps a route: under its exact path, or under the
// directory that all paths that it matches begin with.
type slot struct {
	host, path string
	below      bool
}

func newRoute(tr *trigger, host, path string, subtree bool) (*route, error) {
	if !strings.HasPrefix(path, "/") {
		return nil, fmt.Errorf("the path %q does not begin with a slash", path)
	}
	r := &route{trigger: tr, path: path, subtree: subtree, slot: slot{host, path, subtree}}
	brace := strings.IndexAny(path, "{}")
	if brace < 0 {
		if path != cleanPath(path) {
			return nil, fmt.Errorf("the path %q is not clean, so requests for it are redirected", path)
		}
		return r, nil
	}
	r.slot = slot{host, path[:strings.LastIndexByte(path[:brace], '/')+1], true}
	if err := r.compile(); err != nil {
		return nil, fmt.Errorf("invalid template %q: %w", path, err)
	}
	return r, nil
}

func (r *route) compile() (err error) {
	defer func() {
		if recover() != nil { // mux's way of refusing them
			err = errors.New("capturing groups are not allowed; use (?:...)")
		}
	}()
	template := mux.NewRouter().NewRoute()
	if r.subtree {
		template.PathPrefix(r.path)
	} else {
		template.Path(r.path)
	}
	pattern, err := template.GetPathRegexp()
	if err != nil {
		return err
	}
	if r.names, err = template.GetVarNames(); err != nil {
		return err
	}
	r.pattern, err = regexp.Compile(pattern)
	return err
}

// variables takes a path that r matches. It does not ask mux, which panics if a
// group takes no part in the match.
func (r *route) variables(path string) map[string]string {
	if r.pattern == nil {
		return nil
	}
	variables := make(map[string]string, len(r.names))
	for i, value := range r.pattern.FindStringSubmatch(path)[1:] {
		variables[r.names[i]] = value
	}
	return variables
}

// forwarded returns the path that the function is to see.
func (r *route) forwarded(path string) string {
	spec := r.trigger.object.Spec
	switch {
	case spec.Prefix == "":
		return "/"
	case spec.KeepPrefix:
		return path
	case r.pattern != nil:
		return rooted(path[len(r.pattern.FindString(path)):])
	}
	return rooted(path[len(r.path):])
}

func rooted(rest string) string { return "/" + strings.TrimPrefix(rest, "/") }

// cleanPath is path.Clean, but keeps a trailing slash.
func cleanPath(p string) string {
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	clean := path.Clean(p)
	if !strings.HasSuffix(p, "/") || clean == "/" {
		return clean
	}
	if p[:len(p)-1] == clean {
		return p
	}
	return clean + "/"
}

// setPath sets u's path to a tail of the one that was matched.
func setPath(u *url.URL, tail string, encoded bool) {
	if encoded {
		if decoded, err := url.PathUnescape(tail); err == nil {
			u.Path, u.RawPath = decoded, tail
			return
		}
	}
	if tail != u.Path {
		u.Path, u.RawPath = tail, ""
	}
}
