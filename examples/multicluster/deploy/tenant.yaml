# That account's rights in one tenant: kubectl apply -n TENANT -f tenant.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-member
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenure-member
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tenure-member
subjects:
  - kind: ServiceAccount
    name: tenure-member
    namespace: tenure-system
