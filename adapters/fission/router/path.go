package router

import (
	"net/url"
	"path"
	"strings"
)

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
