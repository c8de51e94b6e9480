package main

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
)

// A call is what a host logs.
type call struct{ component, action, details string }

// firstCalls has one call for each component that tenantManifest must cause.
func firstCalls() []call {
	return []call{
		{"router", "proxy", "name=hello"},
		{"poolmgr", "ensure pool", "name=go size=2"},
		{"newdeploy", "deploy", "name=report change=Create"},
		{"container", "deploy", "name=resize change=Create"},
		{"environments", "ensure builder", "name=go-1"},
		{"packages", "build", "name=source pod=builder"},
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

func (l *hostLog) count(tenant string, c call) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), fmt.Sprintf("%q component=%s namespace=%s %s\n", "would "+c.action, c.component, tenant, c.details))
}

func (t *tour) asked(tenant string, c call) check {
	return func() (string, bool) {
		if t.hostLog.count(tenant, c) == 0 {
			return fmt.Sprintf("%s was not asked to %s", c.component, c.action), false
		}
		return fmt.Sprintf("%-12s would %s %s", c.component, c.action, c.details), true
	}
}

// askedAgain holds when no component has skipped a tenant that it knew before.
func (t *tour) askedAgain(tenant string) check {
	return func() (string, bool) {
		var again []string
		for _, c := range firstCalls() {
			if t.hostLog.count(tenant, c) > 1 {
				again = append(again, c.component)
			}
		}
		return fmt.Sprintf("hosts asked afresh for %s: %s", tenant, strings.Join(again, ", ")), len(again) == len(components())
	}
}
