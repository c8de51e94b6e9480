# An installation with a namespace, names and components of its own. Copy it, with its tenant folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: my-system
namePrefix: my-
resources:
  - ../base
components:
  - ../components/records
  - ../components/holder
  - ../components/leader-election
transformers:
  - ../events-in-default
images:
  - name: tenure-operator
    newName: my-operator
    newTag: v1
