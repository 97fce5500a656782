"""Views: resources that muxd computes from others, by calling functions in your process.

view = ViewDefinition(group=..., primary="configmaps", build=build, on_error=on_error, ...)
Worker("unix:/run/muxd.sock", view).run()

`AsyncWorker` is the same for asyncio. `evaluate` runs the functions without a daemon, for tests.
"""

from muxd_client.views._definition import Input, Lookup, Manifest, Output, Related, ViewDefinition
from muxd_client.views._evaluate import Evaluation, evaluate
from muxd_client.views._workers import AsyncWorker, Worker

__all__ = [
    "AsyncWorker",
    "Evaluation",
    "Input",
    "Lookup",
    "Manifest",
    "Output",
    "Related",
    "ViewDefinition",
    "Worker",
    "evaluate",
]
