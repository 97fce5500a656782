# A CA for nothing else, since the relay serves whoever it has signed.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: muxd-ledger-root, namespace: cert-manager}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: muxd-ledger-ca, namespace: cert-manager}  # Where a ClusterIssuer finds Secrets.
spec:
  isCA: true
  commonName: muxd-ledger-ca
  secretName: muxd-ledger-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: muxd-ledger-root}
---
apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata: {name: muxd-ledger}
spec:
  ca: {secretName: muxd-ledger-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: muxd-ledger-tls, namespace: muxd-ledger}
spec:
  secretName: muxd-ledger-tls
  commonName: muxd-ledger
  dnsNames: [muxd-ledger.muxd-ledger.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {kind: ClusterIssuer, name: muxd-ledger}
