# The example's rights in one tenant: kubectl apply -n TENANT -f tenant.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure-fission
rules:
  - apiGroups: [fission.io]
    resources: [functions, httptriggers] # all that the router needs
    verbs: [list, watch]
  - apiGroups: [fission.io]
    resources: [environments, packages]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets]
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
