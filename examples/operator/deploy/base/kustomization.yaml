# One replica, which may see the namespaces and has no right in a tenant until ../tenant is applied there.
# Each object names its namespace, because a namespace field here would also move those of events.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - account.yaml
  - namespace-rights.yaml
  - tenant-rights.yaml
  - events.yaml
  - deployment.yaml
configMapGenerator:
  - name: tenure-operator-kubeconfig
    namespace: tenure-system
    files:
      - kubeconfig
