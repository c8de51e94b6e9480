apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-operator-shards
  namespace: tenure-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenure-operator-shards
  namespace: tenure-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tenure-operator-shards
subjects:
  - kind: ServiceAccount
    name: tenure-operator
    namespace: tenure-system
