"""Who may connect, what they may read, and how much they may hold. The same for each transport."""

from muxd.auth.gate import Gate, StreamPermit
from muxd.auth.tls import Certificate

__all__ = ["Certificate", "Gate", "StreamPermit"]
