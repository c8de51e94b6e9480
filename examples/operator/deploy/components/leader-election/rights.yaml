apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-operator-leader-election
  namespace: tenure-system
rules:
  # A right to create cannot be limited to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # This is the manager's LeaderElectionID, which no prefix changes.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [tenure-operator]
    verbs: [get, update]
  # Each new leader announces itself with an Event.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenure-operator-leader-election
  namespace: tenure-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tenure-operator-leader-election
subjects:
  - kind: ServiceAccount
    name: tenure-operator
    namespace: tenure-system
