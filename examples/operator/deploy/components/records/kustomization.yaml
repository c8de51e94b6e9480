# Records each tenant in the operator's namespace, so that no departure is lost. The operator also keeps a finalizer
# on each source, but only beside holder or finalizers, which keep a deleted namespace from taking its rights away.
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
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: -records-only=$(RECORDS_ONLY)
