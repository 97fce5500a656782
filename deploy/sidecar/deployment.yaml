apiVersion: apps/v1
kind: Deployment
metadata: {name: applications, namespace: applications}
spec:
  replicas: 2
  # A client can resume on a new replica once it has been sent something later than that one's start.
  minReadySeconds: 15
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: applications}
  template:
    metadata:
      labels: {app.kubernetes.io/name: applications}
    spec:
      serviceAccountName: applications
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532  # The same for both containers, so the server may open muxd's socket.
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: muxd
          restartPolicy: Always  # A native sidecar: it starts before the server and stops after it.
          image: registry.example/muxd
          args:
            - serve
            - --config=/etc/applications/muxd.yaml
            - --grpc-listen=unix:/run/muxd/grpc.sock
            - --http-listen=unix:/run/muxd/http.sock
            - --admin-listen=0.0.0.0:7090
          ports: [{name: admin, containerPort: 7090}]
          # This one holds the server back, so it asks only whether muxd runs.
          startupProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          # It has no readiness probe: its sources are not the views, and the server's covers those.
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/applications, readOnly: true}
            - {name: sockets, mountPath: /run/muxd}
      containers:
        - name: server
          image: registry.example/applications
          args:
            - --muxd=unix:/run/muxd/grpc.sock
            - --kubeconfig=/etc/applications/kubeconfig.yaml
            - --secure-port=8443
            - --shutdown-delay=10s
            - --tls-cert-file=/etc/tls/tls.crt
            - --tls-private-key-file=/etc/tls/tls.key
          ports: [{name: https, containerPort: 8443}]
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/applications, readOnly: true}
            - {name: sockets, mountPath: /run/muxd}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
      volumes:
        - {name: config, configMap: {name: applications}}
        - {name: sockets, emptyDir: {}}
        - {name: tls, secret: {secretName: applications-tls}}
