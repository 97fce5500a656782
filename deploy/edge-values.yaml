# One muxd on each edge node, which goes on serving that node's pods without the control plane.
sources:
  - {apiVersion: v1, resource: services}
  - {apiVersion: discovery.k8s.io/v1, resource: endpointslices}
tls:
  existingSecret: muxd-tls
state:
  volume: hostPath
config:
  # The longest outage to ride out. Access that is revoked during one stands until it ends.
  maxStale: 24h
  authOffline: 24h
  historyBytes: 32Mi
nodeSelector:
  node-role.kubernetes.io/edge: ""
priorityClassName: system-node-critical
# No other replica can take this one's clients, so waiting only lengthens the gap.
shutdown: {delaySeconds: 0, graceSeconds: 1}
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 512Mi}
