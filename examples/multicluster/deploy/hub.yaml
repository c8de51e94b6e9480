# The example's account in the hub. It can read every Secret in this namespace,
# so keep only kubeconfigs there.
apiVersion: v1
kind: Namespace
metadata:
  name: tenure-clusters
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenure-hub
  namespace: tenure-clusters
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-hub
  namespace: tenure-clusters
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenure-hub
  namespace: tenure-clusters
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tenure-hub
subjects:
  - kind: ServiceAccount
    name: tenure-hub
    namespace: tenure-clusters
