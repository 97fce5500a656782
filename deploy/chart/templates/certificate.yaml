{{- if .Values.tls.issuerRef }}
{{- $name := include "muxd.name" . }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "muxd.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "muxd.tlsSecret" . }}
  issuerRef: {{ toJson .Values.tls.issuerRef }}
  dnsNames:
    {{- range list $name (printf "%s-headless" $name) }}
    - {{ . }}.{{ $.Release.Namespace }}.svc
    - {{ . }}.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}
    {{- end }}
{{- end }}
