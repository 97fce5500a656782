# The relay, beside each member of a kubeadm cluster's stacked etcd. Needs cert-manager.
# There is no `namespace` key, because the CA and the daemon's certificate are elsewhere.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [relay.yaml, certificates.yaml, client.yaml]
images:
  - {name: registry.example/muxd, newTag: "0.1.0"}
