apiVersion: builtin
kind: PatchTransformer
metadata:
  name: events-namespace
target:
  group: rbac.authorization.k8s.io
  name: tenure-operator-events
patch: |-
  - op: replace
    path: /metadata/namespace
    value: default
---
# kustomize does not follow an account that has moved to another namespace than its binding.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: events-subject
replacements:
  - source:
      kind: ServiceAccount
      name: tenure-operator
      fieldPath: metadata.name
    targets:
      - select:
          kind: RoleBinding
          name: tenure-operator-events
        fieldPaths: [subjects.0.name]
  - source:
      kind: ServiceAccount
      name: tenure-operator
      fieldPath: metadata.namespace
    targets:
      - select:
          kind: RoleBinding
          name: tenure-operator-events
        fieldPaths: [subjects.0.namespace]
