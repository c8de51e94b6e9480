# The base's only right in the whole cluster. Without watch, the operator notices tenants late.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenure-operator
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenure-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenure-operator
subjects:
  - kind: ServiceAccount
    name: tenure-operator
    namespace: tenure-system
