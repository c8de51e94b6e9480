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
		// p is clean already, and returning it saves an allocation.
		return p
	}
	return clean + "/"
}

// setPath sets u's path. encoded says that newPath is escaped, as it is under
// Options.UseEncodedPath.
func setPath(u *url.URL, newPath string, encoded bool) {
	if encoded {
		if decoded, err := url.PathUnescape(newPath); err == nil {
			u.Path = decoded
			u.RawPath = newPath
			return
		}
	}
	if newPath != u.Path {
		u.Path = newPath
		u.RawPath = ""
	}
}
