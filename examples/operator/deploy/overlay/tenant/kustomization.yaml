# One tenant of this installation: kubectl apply -n TENANT -k overlay/tenant
# The account and the ClusterRole are not in this build, so kustomize cannot rename them by itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: my-
resources:
  - ../../tenant
patches:
  - target:
      kind: RoleBinding
    patch: |-
      - op: replace
        path: /roleRef/name
        value: my-tenure-operator-tenant
      - op: replace
        path: /subjects/0/name
        value: my-tenure-operator
      - op: replace
        path: /subjects/0/namespace
        value: my-system
