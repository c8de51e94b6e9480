package deployer_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

// A stockHost has Fission's three steps. Its create leaves a Deployment that exists as it is, waits
// for pods in the hook "wait", and deletes its objects if that fails.
type stockHost struct {
	fixture.Calls
	rig *rig
}

func (r *rig) useStockHost() *stockHost {
	h := &stockHost{rig: r}
	var err error
	r.manager, err = r.make(r.shared, deployer.HostOf(h, h.create, h.update, h.remove), deployer.Options{})
	assert.NoError(r.t, err)
	return h
}

func (h *stockHost) placeOf(fn *unstructured.Unstructured) (namespace, name string) {
	namespace = h.rig.shared.Settings().FunctionNamespaceOf(fn.GetNamespace())
	name = fmt.Sprintf("%s-%s-%s-%s", h.rig.name, fn.GetName(), fn.GetNamespace(), fn.GetUID())
	return namespace, name
}

func (h *stockHost) write(kind string, fn *unstructured.Unstructured) {
	namespace, name := h.placeOf(fn)
	h.rig.Store(kind, namespace, name, fmt.Sprintf(
		"metadata: {labels: {executorType: %s, functionName: %s, functionNamespace: %s, functionUid: %s}, "+
			"annotations: {generation: '%d'}}",
		h.rig.name, fn.GetName(), fn.GetNamespace(), fn.GetUID(), fn.GetGeneration()))
}

func (h *stockHost) create(ctx context.Context, fn *unstructured.Unstructured) (address string, err error) {
	namespace, name := h.placeOf(fn)
	for _, kind := range []string{"Service", "Deployment"} {
		if h.rig.Get(kind, namespace, name) == nil {
			h.write(kind, fn)
		}
	}
	err = h.Record(ctx, "wait")
	if err != nil && !fission.Interrupted(ctx) {
		err = errors.Join(err, h.remove(ctx, namespace, name))
	}
	return name, err
}

func (h *stockHost) update(ctx context.Context, fn *unstructured.Unstructured) error {
	namespace, name := h.placeOf(fn)
	if h.rig.Get("Deployment", namespace, name) == nil {
		return apierrors.NewNotFound(schema.GroupResource{Resource: "deployments"}, name)
	}
	if err := h.Record(ctx, "update"); err != nil {
		return err
	}
	h.write("Deployment", fn)
	return nil
}

func (h *stockHost) remove(ctx context.Context, namespace, name string) error {
	if err := h.Record(ctx, "remove"); err != nil {
		return err
	}
	h.rig.Erase("Service", namespace, name)
	h.rig.Erase("Deployment", namespace, name)
	return nil
}

// expectWorkloads waits for a minute, and then checks the Deployments in namespace, each given as
// "function@generation". There must be as many Services.
func (r *rig) expectWorkloads(namespace string, want ...string) {
	r.t.Helper()
	time.Sleep(time.Minute)
	var got []string
	for _, name := range r.Names("Deployment", namespace) {
		d := r.Get("Deployment", namespace, name)
		got = append(got, d.GetLabels()["functionName"]+"@"+d.GetAnnotations()["generation"])
	}
	assert.SameItems(r.t, want, got)
	assert.Equal(r.t, len(want), len(r.Names("Service", namespace)), "Services")
}
