"""Sends each request to kube-apiserver and to muxd, and compares the answers."""
