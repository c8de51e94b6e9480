package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The program, the rights and the output come from the page. The steps stand for its
// kubectl commands.
func TestTheTutorialPrintsWhatItSays(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(shared.Path("docs/tutorial.md"))
	must(t, err)
	blocks := map[string][]string{}
	for _, match := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		blocks[match[1]] = append(blocks[match[1]], match[2])
	}
	ctx, program := t.Context(), filepath.Join(t.TempDir(), "main.go")
	must(t, os.WriteFile(program, []byte(blocks["go"][0]), 0o600))
	must(t, shared.Apply(ctx, "", blocks["yaml"][0]))
	kubeconfig, err := shared.Kubeconfig(shared.Admin)
	must(t, err)
	process := runProgram(t, program, "-kubeconfig", kubeconfig, "-as", "system:serviceaccount:default:counter")

	const label = "example.com/count"
	colours := func(data string) error {
		return shared.Apply(ctx, "blue",
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: colours, labels: {`+label+`: "true"}}, data: `+data+`}`)
	}
	steps := []func(){
		func() {
			_, err := shared.CreateNamespace(ctx, "blue", map[string]string{label: "true"})
			must(t, err)
			must(t, colours("{sky: blue, grass: green}"))
		},
		func() {
			must(t, shared.Apply(ctx, "blue", `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: counter},
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: counter-tenant},
subjects: [{kind: ServiceAccount, name: counter, namespace: default}]}`))
		},
		func() { must(t, colours("{sky: blue, grass: green, sun: yellow}")) },
		func() { must(t, shared.Unlabel(ctx, "blue", label)) },
		func() {
			must(t, shared.Label(ctx, "blue", label, "true"))
			awaitOutput(t, process, "(?s)start blue.*start blue")
			must(t, process.Stop(os.Interrupt))
		},
	}
	must(t, differ("blocks of output", len(steps), len(blocks["text"])))
	expected := ""
	for i, step := range steps {
		step()
		for line := range strings.Lines(blocks["text"][i]) {
			expected += "(?s:.*)" + strings.ReplaceAll(regexp.QuoteMeta(line), `\.\.\.`, ".*")
		}
		awaitOutput(t, process, expected)
	}
}
