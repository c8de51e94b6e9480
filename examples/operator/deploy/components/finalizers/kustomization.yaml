# Grants, in the whole cluster, what it takes to finalize the example's one kind. Those rights outlast
# a tenant's RoleBinding, so a deleted namespace never waits for the operator in vain.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rights.yaml
