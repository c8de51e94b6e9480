package router

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/internal/panics"
)

// A trigger is one version of an HTTPTrigger, parsed and judged by the Policy. It never changes.
type trigger struct {
	object *fission.HTTPTrigger
	// lastValid is object, or the last version of it whose reach could be parsed. It may be nil.
	lastValid *fission.HTTPTrigger
	// reach is that of lastValid. It has no patterns if that is nil or refused.
	reach    reach
	isShared bool
	// weights is empty if object is invalid.
	weights []weight
	total   int
	problem *Problem
}

// A reach is the requests that a trigger matches. A prefix that does not end in a slash
// has two patterns: itself, and everything below it.
type reach struct {
	host     string // It is empty for any.
	methods  methodSet
	patterns []*pattern
}

type weight struct {
	function string
	share    int
}

// A request is what decides a route.
type request struct {
	host, path string
	method     method
}

// A method is an index into standardMethods, or otherMethod. A methodSet has a bit for each.
type (
	method    uint8
	methodSet uint16
)

const otherMethod method = 9

func standardMethods() [otherMethod]string {
	return [...]string{
		http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
		http.MethodDelete, http.MethodConnect, http.MethodOptions, http.MethodTrace,
	}
}

func methodOf(name string) method {
	for m := range otherMethod {
		if m.String() == name {
			return m
		}
	}
	return otherMethod
}

func (m method) String() string { return standardMethods()[m] }

func (s methodSet) has(m method) bool { return s&(1<<m) != 0 }

func (s methodSet) all() iter.Seq[method] {
	return func(yield func(method) bool) {
		for m := range otherMethod {
			if s.has(m) && !yield(m) {
				return
			}
		}
	}
}

// accepts looks at the host and the method only.
func (r reach) accepts(req request) bool {
	return (r.host == "" || r.host == req.host) && r.methods.has(req.method)
}

func (r reach) hasPath(path string) bool {
	return slices.ContainsFunc(r.patterns, func(p *pattern) bool { return p.matches(path) })
}

// hasPathsOf ignores the names of variables.
func (r reach) hasPathsOf(other reach) bool {
	isAlike := func(a, b *pattern) bool { return a.key() == b.key() && a.isSubtree == b.isSubtree }
	return slices.EqualFunc(r.patterns, other.patterns, isAlike)
}

func (r reach) equals(other reach) bool {
	isSame := func(a, b *pattern) bool { return a.text == b.text && a.isSubtree == b.isSubtree }
	return r.host == other.host && r.methods == other.methods && slices.EqualFunc(r.patterns, other.patterns, isSame)
}

func (r reach) steps() (n int) {
	for _, p := range r.patterns {
		n += p.steps
	}
	return n
}

func (r reach) isCatchAll() bool {
	return r.host == "" && len(r.patterns) == 1 && r.patterns[0].isSubtree && r.patterns[0].text == "/"
}

// parseTrigger calls judge, which runs user code, for a valid reach.
func parseTrigger(object *fission.HTTPTrigger, opts Options, judge func(*fission.HTTPTrigger) (Tenancy, error)) *trigger {
	tr := &trigger{object: object}
	r, reachErr := parseReach(object.Spec, opts)
	if err := errors.Join(reachErr, tr.parseWeights()); err != nil {
		tr.problem = &Problem{ReasonInvalid, err.Error()}
	}
	if reachErr != nil {
		return tr
	}
	tr.lastValid = object
	tenancy, err := askPolicy(judge, object)
	if err != nil {
		tr.problem = &Problem{ReasonNotAllowed, err.Error()}
		return tr
	}
	tr.reach = r
	tr.isShared = tenancy == Shared || r.isCatchAll()
	return tr
}

// holdReachOf makes an invalid trigger keep the requests of its last valid version, and serve
// none of them. Otherwise a typo would give them to a rival for good.
func (tr *trigger) holdReachOf(last *trigger) {
	tr.lastValid = last.lastValid
	tr.reach = last.reach
	tr.isShared = last.isShared
	tr.weights = nil
	tr.total = 0
}

func askPolicy(judge func(*fission.HTTPTrigger) (Tenancy, error), object *fission.HTTPTrigger) (tenancy Tenancy, err error) {
	failure := panics.Catch(func() error {
		tenancy, err = judge(object)
		return nil
	})
	if failure != nil {
		firstLine, _, _ := strings.Cut(failure.Error(), "\n") // The stack is not for a tenant to read.
		return tenancy, errors.New(firstLine)
	}
	return tenancy, err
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
		return reach{host, methods, []*pattern{first}}, nil
	}
	below, err := newPattern(path+"/", true)
	return reach{host, methods, []*pattern{first, below}}, err
}

func parseMethods(spec fission.HTTPTriggerSpec) (methods methodSet, err error) {
	for _, name := range append([]string{spec.Method}, spec.Methods...) {
		if name == "" {
			continue
		}
		m := methodOf(strings.ToUpper(name))
		if m == otherMethod {
			return 0, fmt.Errorf("unknown method %q", name)
		}
		methods |= 1 << m
	}
	if spec.CORS != nil {
		methods |= 1 << methodOf(http.MethodOptions)
	}
	return methods, nil
}

func (tr *trigger) parseWeights() error {
	ref := tr.object.Spec.FunctionRef
	shares := ref.FunctionWeights
	switch {
	case ref.Type == "name" && ref.Name == "":
		return errors.New("functionref has no name")
	case ref.Type == "name":
		shares = map[string]int{ref.Name: 1}
	case ref.Type != "function-weights":
		return fmt.Errorf("unknown functionref type %q", ref.Type)
	}
	var weights []weight
	total := 0
	for _, function := range slices.Sorted(maps.Keys(shares)) {
		share := shares[function]
		if share < 0 || share > math.MaxInt-total {
			return fmt.Errorf("the weight %d of function %q is out of range", share, function)
		}
		weights = append(weights, weight{function, share})
		total += share
	}
	if total == 0 {
		return errors.New("no function has a weight above zero")
	}
	tr.weights = weights
	tr.total = total
	return nil
}

// forwarded returns the path that the function is to see, for one that p matches.
func (tr *trigger) forwarded(p *pattern, path string) string {
	switch spec := tr.object.Spec; {
	case spec.Prefix == "":
		return "/"
	case spec.KeepPrefix:
		return path
	}
	return "/" + strings.TrimPrefix(p.rest(path), "/")
}
