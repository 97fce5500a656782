{{- /* The parentheses allow for an upgrade that reuses values from before this one existed. */}}
{{- if (.Values.flowControl).enabled }}
{{- /* These names may not contain a colon. */}}
{{- $name := include "muxd.globalName" . | replace ":" "." }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ quote $name }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowControl.shares }}
    # Lent seats come back only after 10 s, and proofs come in bursts.
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 6, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ quote $name }}
spec:
  priorityLevelConfiguration: {name: {{ quote $name }}}
  # Ahead of both built-in schemas for service accounts, the first of which is at 900.
  matchingPrecedence: 850
  # So that a proof of one namespace does not queue behind lists of the whole cluster.
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "muxd.name" . }}, namespace: {{ quote .Release.Namespace }}}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
{{- end }}
