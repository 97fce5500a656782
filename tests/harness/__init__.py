"""A real Kubernetes control plane for tests and benchmarks, and ways to disturb it."""
