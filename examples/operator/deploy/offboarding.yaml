# The rights that -hold-binding needs, and those for Events: kubectl apply -f offboarding.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenure-operator-hold
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, roles]
    resourceNames: [tenure-operator]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenure-operator-hold
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenure-operator-hold
subjects:
  - kind: ServiceAccount
    name: tenure-operator
    namespace: tenure-system
---
# Events about a namespace are kept in "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-operator-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenure-operator-events
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tenure-operator-events
subjects:
  - kind: ServiceAccount
    name: tenure-operator
    namespace: tenure-system
