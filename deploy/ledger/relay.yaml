# Whoever can run a pod in this namespace, or exec into one, can read and write all of etcd.
apiVersion: v1
kind: Namespace
metadata:
  name: muxd-ledger
  labels: {pod-security.kubernetes.io/enforce: privileged}  # No lower level allows hostPath.
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: muxd-ledger, namespace: muxd-ledger}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: muxd-ledger}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muxd-ledger}
    spec:
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false  # It never calls the API server.
      enableServiceLinks: false
      securityContext:
        runAsUser: 0  # kubeadm's key is readable only by root.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: relay
          image: registry.example/muxd
          args:
            - ledger
            # kubeadm's etcd listens on the node's address too, so no host network is needed.
            - --etcd-servers=https://[$(HOST_IP)]:2379
            - --etcd-cafile=/etc/etcd/ca.crt
            - --etcd-certfile=/etc/etcd/client.crt
            - --etcd-keyfile=/etc/etcd/client.key
            - --listen=[$(POD_IP)]:7090
            - --tls-cert-file=/etc/tls/tls.crt
            - --tls-private-key-file=/etc/tls/tls.key
            - --client-ca-file=/etc/tls/ca.crt
          env:
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports: [{name: ledger, containerPort: 7090}]
          # The kubelet has no client certificate, so it cannot ask for gRPC health.
          readinessProbe:
            tcpSocket: {port: ledger}
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 384Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: etcd-ca, mountPath: /etc/etcd/ca.crt, readOnly: true}
            - {name: etcd-cert, mountPath: /etc/etcd/client.crt, readOnly: true}
            - {name: etcd-key, mountPath: /etc/etcd/client.key, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
      volumes:
        # Single files, because their directory also has the key of etcd's CA.
        - name: etcd-ca
          hostPath: {type: File, path: /etc/kubernetes/pki/etcd/ca.crt}
        - name: etcd-cert
          hostPath: {type: File, path: /etc/kubernetes/pki/etcd/healthcheck-client.crt}
        - name: etcd-key
          hostPath: {type: File, path: /etc/kubernetes/pki/etcd/healthcheck-client.key}
        - {name: tls, secret: {secretName: muxd-ledger-tls}}
---
apiVersion: v1
kind: Service
metadata: {name: muxd-ledger, namespace: muxd-ledger}
spec:
  selector: {app.kubernetes.io/name: muxd-ledger}
  ports: [{name: ledger, port: 7090, targetPort: ledger, appProtocol: tls}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: muxd-ledger, namespace: muxd-ledger}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: muxd}
      ports: [{port: ledger}]
  egress:
    - ports: [{port: 2379}]
