"""Follows etcd, directly or through the relay. What that proves is for the core to say."""

from muxd.ledger.clients import connect
from muxd.ledger.relay import serve

__all__ = ["connect", "serve"]
