"""Views: resources that muxd computes from others, by calling functions in your process.

names = one_to_one(convert, group=..., primary="secrets", ...)
joins = ViewDefinition(group=..., primary="configmaps", build=build, on_error=on_error, ...)
Worker("unix:/run/muxd.sock", names, joins).run()

`AsyncWorker` is the same for asyncio. `evaluate` runs the functions without a daemon, for tests.
"""

from muxd_client.views._definition import Input, Lookup, Manifest, Output, Related, ViewDefinition
from muxd_client.views._evaluate import Evaluation, evaluate
from muxd_client.views._one_to_one import ERROR_ANNOTATION, one_to_one
from muxd_client.views._session import Condition
from muxd_client.views._workers import AsyncWorker, Worker

__all__ = [
    "ERROR_ANNOTATION",
    "AsyncWorker",
    "Condition",
    "Evaluation",
    "Input",
    "Lookup",
    "Manifest",
    "Output",
    "Related",
    "ViewDefinition",
    "Worker",
    "evaluate",
    "one_to_one",
]
