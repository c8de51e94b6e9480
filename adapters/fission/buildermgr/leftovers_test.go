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

// A stockHost works as Fission does. It finds or creates the builder that it is told to, and
// deletes by name.
type stockHost struct {
	fixture.Calls
	cluster *fixture.Cluster
}

func (r *rig) useStockHost() {
	var err error
	opts := buildermgr.EnvironmentOptions{Settings: fission.Settings{BuilderNamespace: "builders"}}
	r.environments, err = buildermgr.NewEnvironmentWatcher(r.Fission(), &stockHost{cluster: r.Cluster}, opts)
	assert.NoError(r.t, err)
}

func (h *stockHost) EnsureBuilder(_ context.Context, b buildermgr.Builder) error {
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

func (h *stockHost) DeleteBuilder(_ context.Context, b buildermgr.Builder) error {
	h.cluster.Erase("Service", b.Namespace, b.Name)
	h.cluster.Erase("Deployment", b.Namespace, b.Name)
	return nil
}

// olderBuilder has only the labels that Fission gives.
func (r *rig) olderBuilder(namespace, environment, version, more string) {
	for _, kind := range []string{"Service", "Deployment"} {
		r.Store(kind, namespace, environment+"-"+version, fmt.Sprintf(
			"metadata: {labels: {owner: buildermgr, envName: %s, envNamespace: %s, envResourceVersion: %q}, %s}", environment, namespace, version, more))
	}
}

func (r *rig) expectBuilders(namespace string, want ...string) {
	r.t.Helper()
	time.Sleep(time.Minute)
	assert.SameItems(r.t, want, r.Names("Deployment", namespace))
	assert.SameItems(r.t, want, r.Names("Service", namespace))
}

func TestEachStartRemovesTheBuildersThatNothingDesires(t *testing.T) {
	for tenant, namespace := range map[string]string{"a": "a", "default": "builders", "builders": "builders"} {
		withRig(t, false, func(t *testing.T, r *rig) {
			r.useStockHost()
			for _, name := range []string{"same", "annotated", "cleared", "deleted"} {
				r.Store("Environment", tenant, name, withBuilder)
			}
			fixture.Add(t, r.environments, tenant)
			time.Sleep(time.Second)
			adopted := r.Get("Deployment", namespace, "same-2").GetUID()
			fixture.Remove(t, r.environments, tenant)
			version := r.Apply("Environment", tenant, "annotated", withBuilder).GetResourceVersion()
			r.Apply("Environment", tenant, "cleared", "spec: {version: 2}")
			r.Delete("Environment", tenant, "deleted")
			r.expectBuilders(namespace, "same-2", "annotated-3", "cleared-4", "deleted-5")
			fixture.Add(t, r.environments, tenant)
			r.expectBuilders(namespace, "same-2", "annotated-"+version)
			assert.Equal(t, adopted, r.Get("Deployment", namespace, "same-2").GetUID())
		})
	}
}

func TestAnOlderBuilderIsRemovedOnlyWhereItIsProvablyTheTenants(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		r.useStockHost()
		env := r.Store("Environment", "default", "env", withBuilder)
		r.Store("Environment", "a", "malformed", "spec: {version: two}")
		r.olderBuilder("a", "gone", "90", "")
		r.olderBuilder("a", "malformed", "91", "")
		r.olderBuilder("builders", "env", "92", "")
		r.olderBuilder("builders", "gone", "93", "")
		r.olderBuilder("builders", "env", "94",
			fmt.Sprintf("ownerReferences: [{uid: %s, controller: true}]", env.GetUID()))
		fixture.Add(t, r.environments, "a", "default", "builders")
		r.expectBuilders("a", "malformed-91")
		r.expectBuilders("builders", "env-2", "env-92", "gone-93")
	})
}

func TestTwoTenantsKeepTheirNamesakesInOneBuilderNamespace(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		r.useStockHost()
		r.environment("default", withBuilder)
		r.environment("builders", withBuilder)
		fixture.Add(t, r.environments, "default", "builders")
		r.expectBuilders("builders", "env-2", "env-3")
		r.Delete("Environment", "default", "env")
		r.expectBuilders("builders", "env-3")
	})
}

func TestABuilderThatIsDeletedByHandComesBack(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		r.useStockHost()
		r.environment("a", withBuilder)
		fixture.Add(t, r.environments, "a")
		r.expectBuilders("a", "env-2")
		r.Delete("Service", "a", "env-2")
		r.expectBuilders("a", "env-2")
	})
}

func TestReplicasThatOverlapSettleOnOneBuilder(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		r.useStockHost()
		r.environment("a", withBuilder)
		fixture.Add(t, r.environments, "a")
		r.expectBuilders("a", "env-2")
		name := "env-" + r.environment("a", withBuilder)
		r.useStockHost()
		fixture.Add(t, r.environments, "a")
		r.expectBuilders("a", name)
		settled := r.Get("Deployment", "a", name).GetUID()
		r.expectBuilders("a", name)
		assert.Equal(t, settled, r.Get("Deployment", "a", name).GetUID())
	})
}

func TestABuilderThatKeepsBeingDeletedBacksOffAndIsReported(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		r.useStockHost()
		r.environment("a", withBuilder)
		fixture.Add(t, r.environments, "a")
		made := 0
		for range 600 {
			time.Sleep(100 * time.Millisecond)
			synctest.Wait()
			if r.Get("Deployment", "a", "env-2") != nil {
				made++
				r.Delete("Deployment", "a", "env-2")
			}
		}
		if made < 11 || made > 13 { // The delays have jitter.
			t.Errorf("the builder was made %d times in a minute, want 11 to 13", made)
		}
		fixture.ExpectProblem(t, r.environments, "a", "something keeps deleting its objects")
		time.Sleep(time.Minute)
		r.expectBuilders("a", "env-2")
		fixture.ExpectActive(t, r.environments, "a")
	})
}
