# The example's account, and its only cluster-wide right: to see namespaces.
apiVersion: v1
kind: Namespace
metadata:
  name: tenure-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenure-operator
  namespace: tenure-system
---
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
