# The example's rights in one tenant: kubectl apply -n TENANT -f tenant.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-fission
rules:
  - apiGroups: [fission.io]
    resources: [functions, httptriggers]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenure-fission
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tenure-fission
subjects:
  - kind: ServiceAccount
    name: tenure-fission
    namespace: tenure-system
