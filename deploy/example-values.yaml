sources:
  - {apiVersion: v1, resource: configmaps}
  - {apiVersion: apps/v1, resource: deployments}
  - apiVersion: v1
    resource: secrets
    namespaces: [default]
    labelSelector: owner=helm
tls:
  existingSecret: muxd-tls
