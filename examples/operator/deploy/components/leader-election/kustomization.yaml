# Runs two replicas, of which one reconciles. The operator refuses to start with this and shards.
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
        value: -leader-elect
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: -lease-namespace=$(POD_NAMESPACE)
      - op: replace
        path: /spec/replicas
        value: 2
      - op: replace
        path: /spec/strategy/type
        value: RollingUpdate
