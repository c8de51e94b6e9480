# Grants, in the whole cluster, what it takes to finalize the example's one kind. Those rights outlast
# a tenant's RoleBinding, so a deleted namespace never waits for the operator in vain.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rights.yaml
patches:
  - target:
      kind: Deployment
      name: tenure-operator
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: tenure-operator
      spec:
        template:
          spec:
            containers:
              - name: operator
                env:
                  - name: RECORDS_ONLY
                    value: "false"
