apiVersion: v1
kind: ConfigMap
metadata: {{- include "muxd.metadata" . | nindent 2 }}
data:
  muxd.yaml: | {{- include "muxd.config" . | nindent 4 }}
