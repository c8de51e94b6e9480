# Splits the tenants between two replicas, or as many as you scale to. Stop them all to change the number of shards.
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
        value: -shards=16
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: -lease-namespace=$(POD_NAMESPACE)
      - op: replace
        path: /spec/replicas
        value: 2
      - op: replace
        path: /spec/strategy/type
        value: RollingUpdate
