package fission_test

import (
	"fmt"

	"github.com/tenure/tenure/adapters/fission"
)

func ExampleSettingsFromEnv() {
	env := map[string]string{
		"FISSION_DEFAULT_NAMESPACE":   "default",
		"FISSION_RESOURCE_NAMESPACES": "team-a, team-b",
		"FISSION_FUNCTION_NAMESPACE":  "fission-function",
	}
	settings, err := fission.SettingsFromEnv(func(name string) string { return env[name] }) // or os.Getenv
	if err != nil {
		panic(err)
	}
	for _, namespace := range settings.ResourceNamespaces {
		fmt.Println(namespace, "runs its functions in", settings.FunctionNamespaceOf(namespace))
	}
	// Output:
	// default runs its functions in fission-function
	// team-a runs its functions in team-a
	// team-b runs its functions in team-b
}
