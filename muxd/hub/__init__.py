"""Running sources and their subscribers: the one interface that transports use."""

from muxd.api.errors import HubError
from muxd.hub.hub import Hub
from muxd.hub.subscription import Subscription

__all__ = ["Hub", "HubError", "Subscription"]
