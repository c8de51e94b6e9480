package tenure_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestImportsPointOneWayAndStayLight(t *testing.T) {
	const module = "github.com/tenure/tenure/"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	// By the prefix of a package: the prefixes that it must not depend on.
	forbidden := map[string][]string{
		"":            {module + "resolver/shard", "github.com/fission/", "sigs.k8s.io/controller-runtime", "github.com/prometheus/"},
		"lifecycle":   {"k8s.io/", "sigs.k8s.io/", module + "informerset", module + "resolver", module + "adapters"},
		"internal":    {module + "lifecycle", module + "informerset", module + "resolver", module + "adapters"},
		"informerset": {module + "resolver", module + "adapters"},
		"resolver":    {module + "informerset", module + "adapters"},
	}
	checked := 0
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		name := strings.TrimPrefix(fields[0], module)
		var banned []string
		for prefix, list := range forbidden {
			if strings.HasPrefix(name, prefix) {
				banned = append(banned, list...)
			}
		}
		if name != "resolver/shard" {
			banned = append(banned, "k8s.io/client-go/kubernetes", "k8s.io/client-go/informers")
		}
		for _, dependency := range fields[1:] {
			checked++
			if slices.ContainsFunc(banned, func(prefix string) bool { return strings.HasPrefix(dependency, prefix) }) {
				t.Errorf("%s depends on %s", name, dependency)
			}
		}
	}
	if checked == 0 {
		t.Error("go list named no dependency")
	}
}
