# The example server insists on a kubeconfig. This one stands for the pod's service account.
apiVersion: v1
kind: Config
current-context: pod
contexts:
  - name: pod
    context: {cluster: pod, user: pod}
clusters:
  - name: pod
    cluster:
      server: https://kubernetes.default.svc
      certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
users:
  - name: pod
    user:
      tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
