# An overlay's namespace field moves every object, and nothing in a base can opt out. List this folder
# under that overlay's transformers, which run later, to put the rights for Events back in "default".
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - transformers.yaml
