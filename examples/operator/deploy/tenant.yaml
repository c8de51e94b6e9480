# The example's rights in one tenant: kubectl apply -n TENANT -f tenant.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-operator
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create, update, delete]
  # For clusters that check who may set an owner reference that blocks deletion.
  - apiGroups: [""]
    resources: [configmaps/finalizers]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenure-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tenure-operator
subjects:
  - kind: ServiceAccount
    name: tenure-operator
    namespace: tenure-system
