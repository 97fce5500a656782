onDemand: false
# The views' inputs only. Nothing serves applications.apps.example until the pod is ready.
sources:
  - releases.deploy.example
  - monitors.deploy.example
  - {resource: secrets, labelSelector: apps.example/shared=true}
  - namespaces
  - rolebindings.rbac.authorization.k8s.io
