"""Resources that are computed from others, by functions that run in a worker process."""

from muxd.views.condition import Condition
from muxd.views.driver import ViewStatus
from muxd.views.pace import paced
from muxd.views.registry import Views

__all__ = ["Condition", "ViewStatus", "Views", "paced"]
