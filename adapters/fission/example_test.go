package fission_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/adapters/fission"
)

// The timer has no adapter, and follows the label with its handlers unchanged.
func ExampleProcess() {
	managed := map[string]string{"fission.io/managed": "true"}
	blue := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blue", Labels: managed}}
	kube := fake.NewClientset(blue)
	crds := forkClientset{} // This stands for the fork's generated clientset.
	ctx, stop := context.WithCancel(context.Background())
	timer := cache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) {
			fmt.Println("schedule", obj.(*generated[timeTriggerSpec]).Spec.Cron)
			stop()
		},
		DeleteFunc: func(obj any) { fmt.Println("unschedule", obj.(*generated[timeTriggerSpec]).Name) },
	}

	process, err := fission.NewProcess(kube.CoreV1().Namespaces(), fission.ProcessOptions{Settings: &fission.Settings{}})
	check(err)
	check(process.Add(fission.Watch("timer", crds.TimeTriggers, timer, fission.WatchOptions{DeleteOnStop: true})))
	check(process.Run(ctx))
	// Output:
	// schedule @every 1h
}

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

func check(err error) {
	if err != nil {
		panic(err)
	}
}
