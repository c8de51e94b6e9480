# Rights in the whole cluster to the one kind that the example finalizes: kubectl apply -f finalizers.yaml
# They outlast a tenant's RoleBinding, so a deleted namespace never waits for the operator in vain.
# -cluster-wide needs their list and watch too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenure-operator-finalizers
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenure-operator-finalizers
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenure-operator-finalizers
subjects:
  - kind: ServiceAccount
    name: tenure-operator
    namespace: tenure-system
