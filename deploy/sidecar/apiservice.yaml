apiVersion: v1
kind: Namespace
metadata: {name: applications}
---
apiVersion: v1
kind: Service
metadata: {name: applications, namespace: applications}
spec:
  selector: {app.kubernetes.io/name: applications}
  ports: [{name: https, port: 443, targetPort: https}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.apps.example
  annotations: {cert-manager.io/inject-ca-from: applications/applications}
spec:
  group: apps.example
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 10
  service: {name: applications, namespace: applications}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: applications, namespace: applications}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: applications, namespace: applications}
spec:
  secretName: applications-tls
  issuerRef: {name: applications}
  commonName: applications.applications.svc
  dnsNames: [applications.applications.svc]
