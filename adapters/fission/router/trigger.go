package router

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenure/tenure/adapters/fission"
)

// A trigger is a parsed HTTPTrigger.
type trigger struct {
	tenant  *tenant
	object  *fission.HTTPTrigger
	invalid error
	methods methodSet
	weights []weight
	total   int
	routes  []*route
	// firstVersion is the first resource version that this run saw of the object.
	firstVersion string

	// Guarded by the table's lock.
	backends []*backend // one for each weight; nil while it is not in the table
}

type weight struct {
	function string
	share    int
}

// A methodSet has a bit for each of the standard methods.
type methodSet uint16

func standardMethods() [9]string {
	return [...]string{
		http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
		http.MethodDelete, http.MethodConnect, http.MethodOptions, http.MethodTrace,
	}
}

// methodBit is zero for any other method.
func methodBit(method string) methodSet {
	for i, known := range standardMethods() {
		if method == known {
			return 1 << i
		}
	}
	return 0
}

func parseTrigger(t *tenant, object *fission.HTTPTrigger, opts Options) *trigger {
	tr := &trigger{tenant: t, object: object, firstVersion: object.ResourceVersion}
	tr.invalid = errors.Join(tr.parseMethods(), tr.parseWeights(), tr.parseRoutes(opts))
	return tr
}

func (tr *trigger) parseMethods() error {
	spec := tr.object.Spec
	for _, method := range append([]string{spec.Method}, spec.Methods...) {
		bit := methodBit(strings.ToUpper(method))
		if bit == 0 && method != "" {
			return fmt.Errorf("unknown method %q", method)
		}
		tr.methods |= bit
	}
	if spec.CORS != nil {
		tr.methods |= methodBit(http.MethodOptions)
	}
	return nil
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
	for _, function := range slices.Sorted(maps.Keys(shares)) {
		share := shares[function]
		if share < 0 || share > math.MaxInt-tr.total {
			return fmt.Errorf("the weight %d of function %q is out of range", share, function)
		}
		tr.weights = append(tr.weights, weight{function, share})
		tr.total += share
	}
	if tr.total == 0 {
		return errors.New("no function has a weight above zero")
	}
	return nil
}

func (tr *trigger) parseRoutes(opts Options) error {
	spec := tr.object.Spec
	host := strings.ToLower(spec.Host)
	if problems := validation.IsDNS1123Subdomain(host); host != "" && len(problems) > 0 {
		return fmt.Errorf("invalid host %q: %s", spec.Host, strings.Join(problems, "; "))
	}
	path := cmp.Or(spec.Prefix, spec.RelativeURL)
	if err := checkSize(path); err != nil {
		return err
	}
	if opts.reserves(path, tr.methods) && (spec.Prefix == "" || !strings.HasSuffix(path, "/")) {
		return fmt.Errorf("the path %q is reserved", path)
	}
	add := func(path string, subtree bool) error {
		r, err := newRoute(tr, host, path, subtree)
		if err == nil {
			tr.routes = append(tr.routes, r)
		}
		return err
	}
	if spec.Prefix != "" && strings.HasSuffix(path, "/") {
		return add(path, true)
	}
	if err := add(path, false); err != nil || spec.Prefix == "" {
		return err
	}
	return add(path+"/", true)
}

// reserves reports whether the host answers path for all of methods.
func (o Options) reserves(path string, methods methodSet) bool {
	left := methods
	for i, method := range standardMethods() {
		if o.Reserved[method+" "+path] != nil {
			left &^= 1 << i
		}
	}
	return o.Reserved[path] != nil || methods != 0 && left == 0
}

// pick draws a function by weight. The table's lock is held.
func (tr *trigger) pick() *backend {
	draw, i := rand.IntN(tr.total), 0 //nolint:gosec // a traffic split needs no secrecy
	for ; draw >= tr.weights[i].share; i++ {
		draw -= tr.weights[i].share
	}
	return tr.backends[i]
}

// compareAge does not depend on the order in which namespaces start.
func compareAge(a, b *trigger) int {
	return cmp.Or(
		a.object.CreationTimestamp.Compare(b.object.CreationTimestamp.Time),
		// Timestamps count whole seconds. Resource versions are decimal numbers.
		cmp.Compare(len(a.firstVersion), len(b.firstVersion)),
		cmp.Compare(a.firstVersion, b.firstVersion),
		cmp.Compare(a.object.Namespace, b.object.Namespace),
		cmp.Compare(a.object.Name, b.object.Name),
	)
}
