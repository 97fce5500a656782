onDemand: false
# The view's inputs only. Listing applications.apps.example here would deadlock: the pod would be
# unready until muxd had read it, and nothing serves it until the pod is ready.
sources:
  - releases.deploy.example
  - monitors.deploy.example
