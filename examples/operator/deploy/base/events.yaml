# Events about a namespace are kept in "default". An overlay that sets a namespace needs ../events-in-default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-operator-events
  namespace: default
rules:
  - apiGroups: [events.k8s.io]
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
