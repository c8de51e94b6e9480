# Serves all tenants from one watch. Writes still need each tenant's RoleBinding.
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
        value: -cluster-wide
