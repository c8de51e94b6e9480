apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-operator-records
  namespace: tenure-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenure-operator-records
  namespace: tenure-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tenure-operator-records
subjects:
  - kind: ServiceAccount
    name: tenure-operator
    namespace: tenure-system
