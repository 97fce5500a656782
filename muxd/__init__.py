"""muxd watches each Kubernetes resource once and serves many of them in revision order."""

__version__ = "0.1.0"
