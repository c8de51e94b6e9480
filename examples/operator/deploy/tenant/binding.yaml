# The binding has the name of the account, which is how the holder finds it.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenure-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenure-operator-tenant
subjects:
  - kind: ServiceAccount
    name: tenure-operator
    namespace: tenure-system
