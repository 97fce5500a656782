"""How to talk to the Kubernetes API server. When to, and what to make of it, is for `core`."""
