"""Notes each list that a replica could take as proof, and how far its watch had got by then.

That is what the blind spot is made of. It is read off the wire, so muxd has no say in its excuses.
"""

import contextlib
import json
import time
import zlib
from collections import defaultdict

from muxd.upstream import identities
from muxd.upstream.decode import Garbage
from tests.harness.api import revision_of
from tests.harness.proxy import Observer, Request
from tests.robustness.evidence import RESOURCES, Listing

_BY_PLURAL = {resource.partition(".")[0]: resource for resource in RESOURCES}


class Wiretap:
    def __init__(self, replica: str) -> None:
        self.replica = replica
        self.listings: list[Listing] = []
        self._watches: dict[str, list[_Watch]] = defaultdict(list)

    def observe(self, request: Request) -> Observer:
        if not (resource := _BY_PLURAL.get(request.resource or "")):
            return Observer()
        watches = self._watches[resource]
        if request.is_watch:
            watch = _Watch(int(request.query.get("resourceVersion") or 0))
            watches[:] = [*(other for other in watches if other.open), watch]
            return watch
        if "PartialObjectMetadataList" in request.accept and request.query.get("limit") != "1":
            # Beside the source's own watch there may be a backfill's, or a forwarded one.
            return _List(self, resource, min((watch.position for watch in watches), default=0))
        return Observer()


class _Watch(Observer):
    def __init__(self, start: int) -> None:
        self.open = True
        self.position = self._start = start

    def relayed(self, data: bytes) -> None:
        with contextlib.suppress(ValueError, KeyError):  # An error has no revision.
            event = json.loads(data)
            # A watch-list has no position until the bookmark that ends its state.
            if self._start or event["type"] == "BOOKMARK":
                self.position = revision_of(event["object"])
                self._start = self._start or self.position

    def ended(self) -> None:
        # What was relayed may not have been read. The next watch will say how much was.
        self.open, self.position = False, self._start


class _List(Observer):
    def __init__(self, wiretap: Wiretap, resource: str, stream: int) -> None:
        self._wiretap = wiretap
        self._resource = resource
        self._stream = stream
        self._body = b""

    def relayed(self, data: bytes) -> None:
        self._body += data

    def ended(self) -> None:
        with contextlib.suppress(Garbage, zlib.error):  # It failed, or was cut.
            zipped = self._body.startswith(b"\x1f\x8b")
            body = zlib.decompress(self._body, wbits=31) if zipped else self._body
            tap, revision = self._wiretap, identities.page(body).revision
            listing = Listing(time.monotonic(), tap.replica, self._resource, self._stream, revision)
            tap.listings.append(listing)
