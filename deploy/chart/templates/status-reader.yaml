{{- $name := printf "%s:status-reader" (include "muxd.globalName" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - nonResourceURLs: [/muxd/status]
    verbs: [get]
{{- with .Values.statusReaders }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
