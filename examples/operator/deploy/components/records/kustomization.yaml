# Records each tenant in the operator's namespace, keeps a finalizer on each source, and drains a tenant that leaves.
# Add holder or finalizers too, or a deleted namespace can take the rights away before the finalizers are gone.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rights.yaml
patches:
  - target:
      kind: Deployment
      name: tenure-operator
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: -state-namespace=$(POD_NAMESPACE)
