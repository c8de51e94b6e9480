package buildermgr_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

// A stock host finds or creates the builder that it is told to, and deletes by name.
type stock struct {
	fixture.Calls
	cluster *fixture.Cluster
}

func (w *world) useStockHost() {
	var err error
	opts := buildermgr.EnvironmentOptions{Settings: fission.Settings{BuilderNamespace: "builders"}}
	w.environments, err = buildermgr.NewEnvironmentWatcher(w.Fission(), &stock{cluster: w.Cluster}, opts)
	assert.NoError(w.t, err)
}

func (h *stock) EnsureBuilder(_ context.Context, b buildermgr.Builder) error {
	labels := b.Labels()
	maps.Copy(labels, b.OwnerLabels())
	text, err := json.Marshal(labels)
	for _, kind := range []string{"Service", "Deployment"} {
		if h.cluster.Get(kind, b.Namespace, b.Name) == nil {
			h.cluster.Store(kind, b.Namespace, b.Name, fmt.Sprintf("metadata: {labels: %s}", text))
		}
	}
	return err
}

func (h *stock) DeleteBuilder(_ context.Context, b buildermgr.Builder) error {
	h.cluster.Erase("Service", b.Namespace, b.Name)
	h.cluster.Erase("Deployment", b.Namespace, b.Name)
	return nil
}

// olderBuilder has only the labels that Fission gives.
func (w *world) olderBuilder(namespace, environment, version, more string) {
	for _, kind := range []string{"Service", "Deployment"} {
		w.Store(kind, namespace, environment+"-"+version, fmt.Sprintf(
			"metadata: {labels: {owner: buildermgr, envName: %s, envNamespace: %s, envResourceVersion: %q}, %s}", environment, namespace, version, more))
	}
}

func (w *world) expectBuilders(namespace string, want ...string) {
	w.t.Helper()
	time.Sleep(time.Minute)
	assert.SameItems(w.t, want, w.Names("Deployment", namespace))
	assert.SameItems(w.t, want, w.Names("Service", namespace))
}

func TestEachStartRemovesTheBuildersThatNothingDesires(t *testing.T) {
	for tenant, namespace := range map[string]string{"a": "a", "default": "builders", "builders": "builders"} {
		inWorld(t, false, func(t *testing.T, w *world) {
			w.useStockHost()
			for _, name := range []string{"same", "annotated", "cleared", "deleted"} {
				w.Store("Environment", tenant, name, withBuilder)
			}
			fixture.Add(t, w.environments, tenant)
			time.Sleep(time.Second)
			adopted := w.Get("Deployment", namespace, "same-2").GetUID()
			fixture.Remove(t, w.environments, tenant)
			version := w.Apply("Environment", tenant, "annotated", withBuilder).GetResourceVersion()
			w.Apply("Environment", tenant, "cleared", "spec: {version: 2}")
			w.Delete("Environment", tenant, "deleted")
			w.expectBuilders(namespace, "same-2", "annotated-3", "cleared-4", "deleted-5")
			fixture.Add(t, w.environments, tenant)
			w.expectBuilders(namespace, "same-2", "annotated-"+version)
			assert.Equal(t, adopted, w.Get("Deployment", namespace, "same-2").GetUID())
		})
	}
}

func TestAnOlderBuilderIsRemovedOnlyWhereItIsProvablyTheTenants(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		w.useStockHost()
		env := w.Store("Environment", "default", "env", withBuilder)
		w.Store("Environment", "a", "malformed", "spec: {version: two}")
		w.olderBuilder("a", "gone", "90", "")
		w.olderBuilder("a", "malformed", "91", "")
		w.olderBuilder("builders", "env", "92", "")
		w.olderBuilder("builders", "gone", "93", "")
		w.olderBuilder("builders", "env", "94", fmt.Sprintf("ownerReferences: [{uid: %s, controller: true}]", env.GetUID()))
		fixture.Add(t, w.environments, "a", "default", "builders")
		w.expectBuilders("a", "malformed-91")
		w.expectBuilders("builders", "env-2", "env-92", "gone-93")
	})
}

func TestTwoTenantsKeepTheirNamesakesInOneBuilderNamespace(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		w.useStockHost()
		w.environment("default", withBuilder)
		w.environment("builders", withBuilder)
		fixture.Add(t, w.environments, "default", "builders")
		w.expectBuilders("builders", "env-2", "env-3")
		w.Delete("Environment", "default", "env")
		w.expectBuilders("builders", "env-3")
	})
}

func TestABuilderThatIsDeletedByHandComesBack(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		w.useStockHost()
		w.environment("a", withBuilder)
		fixture.Add(t, w.environments, "a")
		w.expectBuilders("a", "env-2")
		w.Delete("Service", "a", "env-2")
		w.expectBuilders("a", "env-2")
	})
}

func TestReplicasThatOverlapSettleOnOneBuilder(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		w.useStockHost()
		w.environment("a", withBuilder)
		fixture.Add(t, w.environments, "a")
		w.expectBuilders("a", "env-2")
		name := "env-" + w.environment("a", withBuilder)
		w.useStockHost()
		fixture.Add(t, w.environments, "a")
		w.expectBuilders("a", name)
		settled := w.Get("Deployment", "a", name).GetUID()
		w.expectBuilders("a", name)
		assert.Equal(t, settled, w.Get("Deployment", "a", name).GetUID())
	})
}

func TestABuilderThatKeepsBeingDeletedBacksOffAndIsReported(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		w.useStockHost()
		w.environment("a", withBuilder)
		fixture.Add(t, w.environments, "a")
		made := 0
		for range 600 {
			time.Sleep(100 * time.Millisecond)
			synctest.Wait()
			if w.Get("Deployment", "a", "env-2") != nil {
				made++
				w.Delete("Deployment", "a", "env-2")
			}
		}
		if made < 11 || made > 13 { // The delays have jitter.
			t.Errorf("the builder was made %d times in a minute, want 11 to 13", made)
		}
		fixture.ExpectProblem(t, w.environments, "a", "something keeps deleting its objects")
		time.Sleep(time.Minute)
		w.expectBuilders("a", "env-2")
		fixture.ExpectActive(t, w.environments, "a")
	})
}
