apiVersion: apps/v1
kind: Deployment
metadata: {{- include "muxd.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    # Subscribers need a synced replica to move to before theirs stops.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "muxd.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "muxd.selector" . | nindent 8 }}
      annotations:
        # muxd reads its configuration once, so a change must replace the pods.
        checksum/config: {{ include "muxd.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "muxd.name" . }}
      # Otherwise a Service named muxd would fill the environment with MUXD_* variables.
      enableServiceLinks: false
      {{- /* The rest covers the 4 s barrier and closing the listeners. */}}
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.graceSeconds 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: muxd
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args:
            - serve
            - --config=/etc/muxd/config/muxd.yaml
            - --auth=kubernetes
            - --tls-cert-file=/etc/muxd/tls/tls.crt
            - --tls-private-key-file=/etc/muxd/tls/tls.key
            - --grpc-listen={{ .Values.bindAddress }}:7070
            - --http-listen={{ .Values.bindAddress }}:7080
            - --admin-listen={{ .Values.bindAddress }}:7090
            {{- with (.Values.ledger).address }}
            - {{ printf "--ledger=%s" . | quote }}
            - --ledger-cafile=/etc/muxd/ledger/ca.crt
            - --ledger-certfile=/etc/muxd/ledger/tls.crt
            - --ledger-keyfile=/etc/muxd/ledger/tls.key
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: https, containerPort: 7080}
            - {name: admin, containerPort: 7090}
          startupProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          # Patient, because restarting a busy replica only moves its load to the others.
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/muxd/config, readOnly: true}
            - {name: tls, mountPath: /etc/muxd/tls, readOnly: true}
            {{- if (.Values.ledger).address }}
            - {name: ledger, mountPath: /etc/muxd/ledger, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "muxd.name" . }}}
        - name: tls
          secret: {secretName: {{ include "muxd.tlsSecret" . | quote }}, defaultMode: 288}  # 0440
        {{- if (.Values.ledger).address }}
        - name: ledger
          secret: {secretName: {{ quote .Values.ledger.secretName }}, defaultMode: 288}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "muxd.selector" . | nindent 14 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ quote .Values.priorityClassName }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "muxd.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "muxd.selector" . | nindent 6 }}
