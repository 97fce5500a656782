{{/* Short enough for "-headless" to fit in a DNS label. */}}
{{- define "muxd.name" -}}
{{- ternary .Release.Name (printf "%s-muxd" .Release.Name) (contains "muxd" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where two releases could collide. */}}
{{- define "muxd.globalName" -}}
{{ .Release.Namespace }}:{{ include "muxd.name" . }}
{{- end }}

{{- define "muxd.selector" -}}
app.kubernetes.io/name: muxd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "muxd.metadata" -}}
name: {{ include "muxd.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "muxd.selector" . | nindent 2 }}
{{- end }}

{{- define "muxd.tlsSecret" -}}
{{- if eq (empty .Values.tls.existingSecret) (empty .Values.tls.issuerRef) -}}
{{- fail "set exactly one of tls.existingSecret and tls.issuerRef" -}}
{{- end -}}
{{- .Values.tls.existingSecret | default (printf "%s-tls" (include "muxd.name" .)) -}}
{{- end }}

{{/* Empty for none. The parentheses allow for an upgrade that reuses values from before `state`. */}}
{{- define "muxd.volume" -}}
{{- $volume := (.Values.state).volume | default "none" -}}
{{- if ne $volume "none" }}{{ $volume }}
{{- else if (.Values.state).secrets }}{{ fail "state.secrets needs a state.volume" }}
{{- end -}}
{{- end }}

{{/* The API group of an entry of `sources`. */}}
{{- define "muxd.group" -}}
{{- if contains "/" .apiVersion }}{{ dir .apiVersion }}{{ end -}}
{{- end }}

{{/* muxd asks for no APIService or CRD of these groups, nor of those without a dot. */}}
{{- define "muxd.builtInGroups" -}}
admissionregistration.k8s.io
apiextensions.k8s.io
apiregistration.k8s.io
authentication.k8s.io
authorization.k8s.io
certificates.k8s.io
coordination.k8s.io
discovery.k8s.io
events.k8s.io
flowcontrol.apiserver.k8s.io
internal.apiserver.k8s.io
networking.k8s.io
node.k8s.io
rbac.authorization.k8s.io
resource.k8s.io
scheduling.k8s.io
storage.k8s.io
storagemigration.k8s.io
{{- end }}

{{- define "muxd.config" -}}
{{- $owned := list "sources" "onDemand" "shutdownDelay" "shutdownGrace" "auth" "kubeconfig" "context" "grpcListen" "httpListen" "adminListen" "tlsCertFile" "tlsPrivateKeyFile" "ledger" "ledgerCafile" "ledgerCertfile" "ledgerKeyfile" "stateDir" "stateSecrets" -}}
{{- range $key, $_ := .Values.config -}}
{{- if has $key $owned }}{{ fail (printf "config.%s is the chart's to set" $key) }}{{ end -}}
{{- end -}}
onDemand: false
shutdownDelay: {{ .Values.shutdown.delaySeconds }}s
shutdownGrace: {{ .Values.shutdown.graceSeconds }}s
sources:
{{- range .Values.sources }}
{{- $source := omit . "apiVersion" }}
{{- if include "muxd.group" . }}
{{- $_ := set $source "resource" (printf "%s.%s.%s" .resource (base .apiVersion) (dir .apiVersion)) }}
{{- end }}
  - {{ toYaml $source | indent 4 | trim }}
{{- end }}
{{- with .Values.config }}
{{ toYaml . }}
{{- end }}
{{- end }}
