package main

// A share says which of a workload's namespaces are a contender's tenants.
type share int

const (
	allNamespaces share = iota
	// everyTenth spreads the tenants among strangers, so that no page of a list holds only tenants.
	everyTenth
)

// The labels that select each share.
const (
	wantedLabel = "example.com/wanted"
	tenthLabel  = "example.com/tenth"
)

func tenantNames(n int) []string { return names("tenant", n) }

func isTenth(i int) bool { return i%10 == 0 }

// of returns the share's tenants among so many namespaces, and the selector that matches them.
func (s share) of(namespaces int) (tenants []string, selector string) {
	if s == allNamespaces {
		return tenantNames(namespaces), wantedLabel + "=true"
	}
	for i, namespace := range tenantNames(namespaces) {
		if isTenth(i) {
			tenants = append(tenants, namespace)
		}
	}
	return tenants, tenthLabel + "=true"
}
