"""Plumbing for asyncio that knows nothing of Kubernetes. Its only clock is the event loop's."""
