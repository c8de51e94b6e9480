package router

import "fmt"

// A Problem says why a trigger does not get all the requests that it matches. It names
// nothing of another namespace, so it may be shown to the tenant.
type Problem struct {
	Reason  Reason
	Message string
}

func (p *Problem) Error() string { return p.Message }

// A Reason names the kind of a Problem, in the form that a condition's reason has.
type Reason string

const (
	// ReasonInvalid means that the trigger's spec cannot be served as it is.
	ReasonInvalid Reason = "Invalid"
	// ReasonNotAllowed means that the Policy has refused it.
	ReasonNotAllowed Reason = "NotAllowed"
	// ReasonOverBudget means that the namespace's older templates use up Options.PatternSteps.
	ReasonOverBudget Reason = "OverBudget"
	// ReasonFunctionNotFound means that one of its functions does not exist, or has no handler yet.
	ReasonFunctionNotFound Reason = "FunctionNotFound"
	// ReasonShadowed means that another namespace had some of its requests first. It gets the rest.
	ReasonShadowed Reason = "Shadowed"
	// ReasonDuplicate means that an older trigger of its own namespace has the same route.
	ReasonDuplicate Reason = "Duplicate"
)

func problemf(reason Reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func noMethod(p *pattern) *Problem {
	return problemf(ReasonInvalid, "it has no method, so %q answers 405", p.text)
}

func overBudget(limit int) *Problem {
	return problemf(ReasonOverBudget,
		"the namespace's templates up to this one have too many steps, and the limit is %d", limit)
}

func noFunction(name string) *Problem {
	return problemf(ReasonFunctionNotFound, "function %q does not exist, or has no handler yet", name)
}

func shadowed(m method, p *pattern) *Problem {
	return problemf(ReasonShadowed,
		"%v %q is shadowed: another namespace had some or all of its requests first", m, p.text)
}

func duplicate(m method, p *pattern, older string) *Problem {
	return problemf(ReasonDuplicate, "%v %q is also the route of the older trigger %s", m, p.text, older)
}
