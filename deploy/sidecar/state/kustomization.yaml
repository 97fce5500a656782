# A state directory, so that muxd's container restarts without a list and without the API server.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: applications}
    patch: |
      - {op: test, path: /spec/template/spec/initContainers/0/name, value: muxd}
      # muxd must own its directory, and the volume's root is not its own.
      - op: add
        path: /spec/template/spec/initContainers/0/args/-
        value: --state-dir=/var/lib/muxd/state
      - op: add
        path: /spec/template/spec/initContainers/0/volumeMounts/-
        value: {name: state, mountPath: /var/lib/muxd}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: state, emptyDir: {sizeLimit: 2Gi}}
