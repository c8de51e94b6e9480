# Keeps the RoleBinding of a deleted tenant until the operator's finalizers there are gone.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rights.yaml
configurations:
  - names.yaml
patches:
  - target:
      kind: Deployment
      name: tenure-operator
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: -hold-binding=$(SERVICE_ACCOUNT)
