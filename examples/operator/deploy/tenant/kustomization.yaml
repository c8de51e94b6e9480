# All that one tenant needs beside its label: kubectl apply -n TENANT -k tenant
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - binding.yaml
