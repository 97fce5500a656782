"""Resources that are computed from others, by functions that run in a worker process."""

from muxd.views.registry import Views
from muxd.views.runner import ViewStatus

__all__ = ["ViewStatus", "Views"]
