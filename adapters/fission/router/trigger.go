package router

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/internal/panics"
)

// A trigger is one version of an HTTPTrigger, parsed and checked against the Policy. It never
// changes once its owner has it.
type trigger struct {
	object *fission.HTTPTrigger
	// lastValid is object, or the last version of it whose reach could be parsed. It may be nil.
	lastValid *fission.HTTPTrigger
	// reach is that of lastValid. It has no patterns if lastValid is nil, or the Policy has refused
	// it.
	reach    reach
	isShared bool
	// weights holds the trigger's functions, and total is the sum of their shares. weights is empty
	// if the functionref is invalid, or if the reach is an earlier version's.
	weights []weight
	total   int
	problem *Problem
}

// A weight is one function's share of a trigger's requests.
type weight struct {
	function string
	share    int
}

// A tenantPolicy is a Policy for the triggers of one namespace.
type tenantPolicy func(*fission.HTTPTrigger) (Tenancy, error)

// parseTrigger returns object as a trigger, with a problem if it is invalid or refused. If its
// reach is valid, parseTrigger calls policy, which runs user code.
func parseTrigger(object *fission.HTTPTrigger, opts Options, policy tenantPolicy) *trigger {
	tr := &trigger{object: object}
	r, reachErr := parseReach(object.Spec, opts)
	weightsErr := tr.parseWeights()
	if err := errors.Join(reachErr, weightsErr); err != nil {
		tr.problem = &Problem{Reason: ReasonInvalid, Message: err.Error()}
	}
	if reachErr != nil {
		return tr
	}
	tr.lastValid = object
	tenancy, err := askPolicy(policy, object)
	if err != nil {
		tr.problem = &Problem{Reason: ReasonNotAllowed, Message: err.Error()}
		return tr
	}
	tr.reach = r
	tr.isShared = tenancy == Shared || r.isCatchAll()
	return tr
}

// keepReachOf makes an invalid trigger keep the requests of its last valid version, and serve
// none of them. Otherwise a typo would give them to a rival for good.
func (tr *trigger) keepReachOf(last *trigger) {
	tr.lastValid = last.lastValid
	tr.reach = last.reach
	tr.isShared = last.isShared
	tr.weights = nil
	tr.total = 0
}

// askPolicy calls policy, and turns a panic into an error.
func askPolicy(policy tenantPolicy, object *fission.HTTPTrigger) (tenancy Tenancy, err error) {
	failure := panics.Catch(func() error {
		tenancy, err = policy(object)
		return nil
	})
	if failure != nil {
		// The error is shown to the tenant, so it leaves out the stack.
		firstLine, _, _ := strings.Cut(failure.Error(), "\n")
		return tenancy, errors.New(firstLine)
	}
	return tenancy, err
}

// parseWeights sets tr.weights and tr.total from the trigger's functionref, unless that is invalid.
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
	spec := tr.object.Spec
	switch {
	case spec.Prefix == "":
		return "/"
	case spec.KeepPrefix:
		return path
	}
	return "/" + strings.TrimPrefix(p.rest(path), "/")
}
