apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenure-operator-finalizers
rules:
  - apiGroups: [""]
    resources: [configmaps]
    # The reconciler deletes a source's mirror before it lets the source go.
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
