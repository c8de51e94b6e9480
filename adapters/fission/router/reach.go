package router

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenure/tenure/adapters/fission"
)

// A reach is the requests that a trigger matches. A prefix that does not end in a slash
// has two patterns: itself, and everything below it.
type reach struct {
	// host is empty for a trigger that matches any.
	host     string
	methods  methodSet
	patterns []*pattern
}

// A request is the parts of an HTTP request that decide its route.
type request struct {
	host, path string
	method     method
}

// accepts reports whether r has req's host and method. It does not look at the path.
func (r reach) accepts(req request) bool {
	return (r.host == "" || r.host == req.host) && r.methods.has(req.method)
}

func (r reach) hasPath(path string) bool {
	return slices.ContainsFunc(r.patterns, func(p *pattern) bool { return p.matches(path) })
}

// hasPathsOf reports whether r's patterns match the same paths as other's, whatever their variables
// are named.
func (r reach) hasPathsOf(other reach) bool { return r.hasPatternsOf(other, (*pattern).key) }

// equals reports whether r and other are the same in every way, including their variables' names.
func (r reach) equals(other reach) bool {
	textOf := func(p *pattern) string { return p.text }
	return r.host == other.host && r.methods == other.methods && r.hasPatternsOf(other, textOf)
}

// hasPatternsOf reports whether r has other's patterns, as far as identify tells patterns apart.
func (r reach) hasPatternsOf(other reach, identify func(*pattern) string) bool {
	return slices.EqualFunc(r.patterns, other.patterns, func(a, b *pattern) bool {
		return identify(a) == identify(b) && a.isSubtree == b.isSubtree
	})
}

func (r reach) steps() (n int) {
	for _, p := range r.patterns {
		n += p.steps
	}
	return n
}

// isCatchAll reports whether r is the prefix "/" without a host.
func (r reach) isCatchAll() bool {
	if r.host != "" || len(r.patterns) != 1 {
		return false
	}
	return r.patterns[0].isSubtree && r.patterns[0].text == "/"
}

func parseReach(spec fission.HTTPTriggerSpec, opts Options) (reach, error) {
	methods, err := parseMethods(spec)
	if err != nil {
		return reach{}, err
	}
	host := strings.ToLower(spec.Host)
	if problems := validation.IsDNS1123Subdomain(host); host != "" && len(problems) > 0 {
		return reach{}, fmt.Errorf("invalid host %q: %s", spec.Host, strings.Join(problems, "; "))
	}
	path := cmp.Or(spec.Prefix, spec.RelativeURL)
	isDirectory := spec.Prefix != "" && strings.HasSuffix(path, "/")
	if !isDirectory && opts.reserves(path, methods) {
		return reach{}, fmt.Errorf("the path %q is reserved", path)
	}
	first, err := newPattern(path, isDirectory)
	if err != nil {
		return reach{}, err
	}
	if isDirectory || spec.Prefix == "" {
		return reach{host: host, methods: methods, patterns: []*pattern{first}}, nil
	}
	below, err := newPattern(path+"/", true)
	return reach{host: host, methods: methods, patterns: []*pattern{first, below}}, err
}
