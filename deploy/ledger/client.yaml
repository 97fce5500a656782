# For the daemon. If its namespace is another, change the relay's NetworkPolicy too.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: muxd-ledger-client, namespace: muxd}
spec:
  secretName: muxd-ledger-client
  commonName: muxd
  usages: [digital signature, client auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {kind: ClusterIssuer, name: muxd-ledger}
