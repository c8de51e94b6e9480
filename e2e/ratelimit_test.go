package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// The 90 lists need 16 s at client-go's default rate, which is over three times StartTimeout.
func TestWaitingForTheRateLimitFailsNoStart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{StartTimeout: 5 * time.Second})
	_, err := f.account.Grant(t.Context(), "", testcluster.ListWatch("", "configmaps", "secrets", "pods"))
	must(t, err)
	f.config.QPS, f.config.Burst = rest.DefaultQPS, rest.DefaultBurst
	f.connect(f.config)

	set, core := informerset.New(informerset.Options[string]{}), f.client.CoreV1()
	_, configMapsErr := informerset.Watch(set, "configmaps", informerset.Reflector(core.ConfigMaps, configMapOptions{}))
	_, secretsErr := informerset.Watch(set, "secrets", informerset.Reflector(core.Secrets, informerset.FeedOptions[*corev1.Secret]{}))
	_, podsErr := informerset.Watch(set, "pods", informerset.Reflector(core.Pods, informerset.FeedOptions[*corev1.Pod]{}))
	must(t, errors.Join(configMapsErr, secretsErr, podsErr, f.lc.Register("informers", set)))
	namespaces := f.labelledNamespaces(30)

	f.run()
	var failed error
	eventually(t, func() (waiting error) {
		for _, namespace := range namespaces {
			status, _ := f.lc.Status(namespace)
			if status.Failures > 0 {
				failed = fmt.Errorf("%s has failed %d times: %+v", namespace, status.Failures, status)
				return nil
			}
			if status.Phase != lifecycle.Active {
				waiting = fmt.Errorf("%s is not Active: %+v", namespace, status)
			}
		}
		return waiting
	})
	must(t, failed)
}
