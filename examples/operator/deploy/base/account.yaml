# The operator's own namespace, and the account that it runs as.
apiVersion: v1
kind: Namespace
metadata:
  name: tenure-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenure-operator
  namespace: tenure-system
