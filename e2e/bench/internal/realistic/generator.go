// Package realistic makes Pods, ConfigMaps and Secrets that vary as a production
// cluster's do. Replicas of one application share a template, and applications differ.
package realistic

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// A Generator makes one namespace's objects. It is not safe for concurrent use.
type Generator struct {
	random *rand.Rand
}

// New seeds a Generator with a namespace's name, so that every run has the same
// objects, in whatever order the namespaces are filled.
func New(namespace string) *Generator {
	source := rand.NewChaCha8(sha256.Sum256([]byte(namespace)))
	return &Generator{random: rand.New(source)} //nolint:gosec // the objects must be repeatable
}

// between includes both ends.
func (g *Generator) between(least, most int) int { return least + g.random.IntN(most-least+1) }

func (g *Generator) chance(percent int) bool { return g.random.IntN(100) < percent }

func pick[T any](g *Generator, choices ...T) T { return choices[g.random.IntN(len(choices))] }

// some returns n different choices.
func some[T any](g *Generator, n int, choices ...T) []T {
	var chosen []T
	for _, i := range g.random.Perm(len(choices))[:n] {
		chosen = append(chosen, choices[i])
	}
	return chosen
}

func (g *Generator) text(alphabet string, length int) string {
	var text strings.Builder
	for range length {
		text.WriteByte(alphabet[g.random.IntN(len(alphabet))])
	}
	return text.String()
}

func (g *Generator) hex(length int) string { return g.text("0123456789abcdef", length) }

// suffix looks like the end of a generated name.
func (g *Generator) suffix(length int) string { return g.text("bcdfghjklmnpqrstvwxz2456789", length) }

func (g *Generator) uid() types.UID {
	return types.UID(strings.Join([]string{g.hex(8), g.hex(4), g.hex(4), g.hex(4), g.hex(12)}, "-"))
}

func (g *Generator) version() string {
	return fmt.Sprintf("%d.%d.%d", g.between(0, 4), g.between(0, 30), g.between(0, 12))
}

func (g *Generator) service() string {
	domain := pick(g, "billing", "cart", "catalog", "checkout", "identity", "inventory", "ledger", "mail", "orders", "reports", "search", "shipping")
	role := pick(g, "api", "cache", "db", "frontend", "gateway", "indexer", "scheduler", "worker")
	return domain + "-" + role
}

// setting returns a name and a value, as in an environment or a configuration file.
func (g *Generator) setting() (name, value string) {
	subject := pick(g, "auth", "broker", "cache", "database", "grpc", "http", "metrics", "queue", "storage", "tracing", "upstream", "webhook")
	switch g.between(1, 4) {
	case 1:
		return subject + "_url", fmt.Sprintf("https://%s.svc.cluster.local:%d", g.service(), g.between(8000, 9999))
	case 2:
		return subject + pick(g, "_timeout", "_retry_interval"), fmt.Sprintf("%ds", g.between(1, 120))
	case 3:
		return subject + pick(g, "_pool_size", "_max_connections"), fmt.Sprint(g.between(2, 500))
	default:
		return subject + pick(g, "_enabled", "_use_tls"), pick(g, "true", "false")
	}
}
