# The further rights that -state-namespace needs: kubectl apply -n STATE_NAMESPACE -f state.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-operator-state
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenure-operator-state
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tenure-operator-state
subjects:
  - kind: ServiceAccount
    name: tenure-operator
    namespace: tenure-system
