# The further rights that -shards and -leader-elect need: kubectl apply -n LEASE_NAMESPACE -f shards.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-operator-shards
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
  # Leader election announces each new leader with an Event.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenure-operator-shards
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tenure-operator-shards
subjects:
  - kind: ServiceAccount
    name: tenure-operator
    namespace: tenure-system
