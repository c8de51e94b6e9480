# Stand-ins for four of Fission's kinds, for a cluster without Fission. They
# validate nothing, so do not apply them over Fission's own.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: environments.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names: {kind: Environment, plural: environments}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functions.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names: {kind: Function, plural: functions}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: httptriggers.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names: {kind: HTTPTrigger, plural: httptriggers}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: packages.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names: {kind: Package, plural: packages}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
