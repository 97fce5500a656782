apiVersion: v1
kind: ServiceAccount
metadata: {name: applications, namespace: applications}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: applications}
rules:
  # For muxd.
  - apiGroups: [deploy.example]
    resources: [releases, monitors]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces, secrets]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1.deploy.example, v1., v1.rbac.authorization.k8s.io]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [releases.deploy.example, monitors.deploy.example]
    verbs: [get]
  # For the server, which writes releases, runs admission and asks the cluster about its callers.
  - apiGroups: [deploy.example]
    resources: [releases]
    verbs: [get, create, update, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingwebhookconfigurations
      - validatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [list, watch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: applications}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: applications}
subjects: [{kind: ServiceAccount, name: applications, namespace: applications}]
---
# Lets the server recognise the aggregator's client certificate.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: applications, namespace: kube-system}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects: [{kind: ServiceAccount, name: applications, namespace: applications}]
