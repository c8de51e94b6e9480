package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"
)

// tenantManifest is what each of the tour's tenants holds. Every kind that a
// component watches must be in fakeKinds.
const tenantManifest = `
apiVersion: v1
kind: Namespace
metadata: {name: $TENANT}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: $FUNCTION, namespace: $TENANT}
spec: {environment: {name: go}, InvokeStrategy: {ExecutionStrategy: {ExecutorType: poolmgr}}}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: report, namespace: $TENANT}
spec: {environment: {name: go}, InvokeStrategy: {ExecutionStrategy: {ExecutorType: newdeploy}}}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: resize, namespace: $TENANT}
spec: {InvokeStrategy: {ExecutionStrategy: {ExecutorType: container}}}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: retired, namespace: $TENANT, uid: retired-in-$TENANT}
spec: {InvokeStrategy: {ExecutionStrategy: {ExecutorType: container}}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: retired
  namespace: $TENANT
  labels: {executorType: container, functionName: retired, functionNamespace: $TENANT, functionUid: retired-in-$TENANT}
---
apiVersion: fission.io/v1
kind: Environment
metadata: {name: go, namespace: $TENANT, resourceVersion: "1"}
spec: {version: 3, poolsize: 2, runtime: {image: go-env}, builder: {image: go-builder}}
---
apiVersion: fission.io/v1
kind: Package
metadata: {name: source, namespace: $TENANT}
spec: {environment: {name: go}, source: {literal: Y29kZQ==}}
status: {buildstatus: pending}
---
apiVersion: v1
kind: Pod
metadata:
  name: builder
  namespace: $TENANT
  labels: {owner: buildermgr, envName: go, envNamespace: $TENANT, envResourceVersion: "1"}
status:
  phase: Running
  podIP: 192.0.2.1
  conditions: [{type: Ready, status: "True"}]
  containerStatuses: [{name: builder, ready: true}]
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {name: $FUNCTION, namespace: $TENANT}
spec:
  prefix: $PREFIX
  methods: [GET]
  functionref: {type: name, name: $FUNCTION}
`

func fakeKinds() []schema.GroupVersionKind {
	return []schema.GroupVersionKind{
		{Version: "v1", Kind: "Namespace"},
		{Version: "v1", Kind: "Pod"},
		{Version: "v1", Kind: "Service"},
		{Group: "apps", Version: "v1", Kind: "Deployment"},
		{Group: "apps", Version: "v1", Kind: "ReplicaSet"},
		{Group: "fission.io", Version: "v1", Kind: "Environment"},
		{Group: "fission.io", Version: "v1", Kind: "Package"},
		{Group: "fission.io", Version: "v1", Kind: "Function"},
		{Group: "fission.io", Version: "v1", Kind: "HTTPTrigger"},
	}
}

func resourceOf(kind schema.GroupVersionKind) schema.GroupVersionResource {
	return kind.GroupVersion().WithResource(strings.ToLower(kind.Kind) + "s")
}

func prefixOf(tenant, function string) string { return "/" + tenant + "/" + function }

// A fakeCluster adds to client-go's fake what the tour needs of a real server:
// UIDs, rights, and namespaces that take their contents with them.
type fakeCluster struct {
	client *fake.FakeDynamicClient
	// objects holds what createTenant made for each tenant, with its Namespace first.
	objects map[string][]*unstructured.Unstructured
	created int

	mu sync.Mutex
	// restricted holds the tenants that lack some rights, with the resources that each may list.
	restricted map[string][]string
}

func newFakeCluster() *fakeCluster {
	lists := map[schema.GroupVersionResource]string{}
	for _, kind := range fakeKinds() {
		lists[resourceOf(kind)] = kind.Kind + "List"
	}
	c := &fakeCluster{
		client:     fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), lists),
		objects:    map[string][]*unstructured.Unstructured{},
		restricted: map[string][]string{},
	}
	c.client.PrependReactor("list", "*", c.authorize)
	return c
}

// authorize is a reactor that forbids the lists which a restricted tenant does not grant.
func (c *fakeCluster) authorize(action clienttesting.Action) (handled bool, _ runtime.Object, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	granted, isRestricted := c.restricted[action.GetNamespace()]
	if !isRestricted || slices.Contains(granted, action.GetResource().Resource) {
		return false, nil, nil
	}
	return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no RoleBinding"))
}

func (c *fakeCluster) restrict(tenant string, granted ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.restricted[tenant] = granted
}

func (c *fakeCluster) grantAll(tenant string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.restricted, tenant)
}

// createTenant makes a namespace without the label, with work for each component.
func (c *fakeCluster) createTenant(tenant, function string) error {
	fill := strings.NewReplacer("$TENANT", tenant, "$FUNCTION", function, "$PREFIX", prefixOf(tenant, function))
	c.created++
	for i, document := range strings.Split(fill.Replace(tenantManifest), "---") {
		obj := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(document), obj); err != nil {
			return err
		}
		uid := fmt.Sprintf("uid-%d", c.created)
		if i > 0 {
			uid = fmt.Sprintf("%s-%d", uid, i)
		}
		obj.SetUID(cmp.Or(obj.GetUID(), types.UID(uid)))
		if err := c.client.Tracker().Create(resourceOf(obj.GroupVersionKind()), obj, obj.GetNamespace()); err != nil {
			return err
		}
		c.objects[tenant] = append(c.objects[tenant], obj)
	}
	return nil
}

func (c *fakeCluster) setManaged(tenant string, managed bool) error {
	namespace := c.objects[tenant][0].DeepCopy()
	if managed {
		namespace.SetLabels(map[string]string{managedLabel: "true"})
	}
	return c.client.Tracker().Update(namespaceResource(), namespace, "")
}

func (c *fakeCluster) deleteFunction(tenant, name string) error {
	functions := schema.GroupVersionResource{Group: "fission.io", Version: "v1", Resource: "functions"}
	return c.client.Tracker().Delete(functions, tenant, name)
}

func (c *fakeCluster) deleteTenant(tenant string) error {
	for _, obj := range slices.Backward(c.objects[tenant]) {
		resource := resourceOf(obj.GroupVersionKind())
		if err := c.client.Tracker().Delete(resource, obj.GetNamespace(), obj.GetName()); err != nil {
			return err
		}
	}
	delete(c.objects, tenant)
	return nil
}
