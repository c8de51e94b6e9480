# What the operator may do in a tenant. This grants nothing until a tenant's RoleBinding names it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenure-operator-tenant
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create, update, delete]
  # For clusters that check who may set an owner reference that blocks deletion.
  - apiGroups: [""]
    resources: [configmaps/finalizers]
    verbs: [update]
