# For a server on the same machine as kube-apiserver. In a cluster, point an ordinary Service at
# the Pod, and give a caBundle in place of insecureSkipTLSVerify.
apiVersion: v1
kind: Service
metadata:
  name: applications
  namespace: default
spec:
  type: ExternalName
  externalName: localhost
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.apps.example
spec:
  group: apps.example
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 10
  insecureSkipTLSVerify: true
  service: {namespace: default, name: applications, port: 8443}
