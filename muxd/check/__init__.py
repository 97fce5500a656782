"""Finds out, from outside, whether a server keeps Kubernetes' list/watch contract.

`survey` sends requests and keeps the answers as `Evidence`. `judge` then reads that, without I/O.
Others may write throughout, so no verdict assumes that a collection stands still, and a check
that met nothing to judge is skipped.
"""

from muxd.check.evidence import Pace
from muxd.check.report import Report, Result
from muxd.check.run import check

__all__ = ["Pace", "Report", "Result", "check"]
