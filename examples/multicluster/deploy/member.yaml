# The account in a member's kubeconfig, and its only cluster-wide right: to see namespaces.
apiVersion: v1
kind: Namespace
metadata:
  name: tenure-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenure-member
  namespace: tenure-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenure-member
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenure-member
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenure-member
subjects:
  - kind: ServiceAccount
    name: tenure-member
    namespace: tenure-system
