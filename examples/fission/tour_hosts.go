package main

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
)

// A call is what a host logs.
type call struct{ component, action, details string }

// firstCalls returns, for each component, one call that tenantManifest must cause.
func firstCalls() []call {
	return []call{
		{component: "router", action: "proxy", details: "name=hello"},
		{component: "poolmgr", action: "ensure pool", details: "name=go size=2"},
		{component: "newdeploy", action: "deploy", details: "name=report change=Create"},
		{component: "container", action: "deploy", details: "name=resize change=Create"},
		{component: "environments", action: "ensure builder", details: "name=go-1"},
		{component: "packages", action: "build", details: "name=source pod=builder"},
	}
}

// A hostLog keeps the log that -kubeconfig would print.
type hostLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *hostLog) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *hostLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

// count returns how often a host has logged c for the tenant.
func (l *hostLog) count(tenant string, c call) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	line := fmt.Sprintf("%q component=%s namespace=%s %s\n", "would "+c.action, c.component, tenant, c.details)
	return strings.Count(l.text.String(), line)
}

// asked holds once a host has logged c for the tenant.
func (t *tour) asked(tenant string, c call) check {
	return func() (string, bool) {
		if t.hostLog.count(tenant, c) == 0 {
			return fmt.Sprintf("%s was not asked to %s", c.component, c.action), false
		}
		return fmt.Sprintf("%-12s would %s %s", c.component, c.action, c.details), true
	}
}

// askedAgain holds when each component has repeated its first call for a tenant that has returned.
func (t *tour) askedAgain(tenant string) check {
	return func() (string, bool) {
		var again []string
		for _, c := range firstCalls() {
			if t.hostLog.count(tenant, c) > 1 {
				again = append(again, c.component)
			}
		}
		seen := fmt.Sprintf("hosts asked afresh for %s: %s", tenant, strings.Join(again, ", "))
		return seen, len(again) == len(components())
	}
}
