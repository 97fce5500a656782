"""What the cluster serves: a cached catalog, and the questions that muxd asks of it."""

import asyncio
import contextlib
import logging
import math
import time
from typing import TypeVar
from urllib.parse import quote

from msgspec import Struct

from muxd.api.resource import BUILT_IN_GROUPS, Resource
from muxd.api.upstream import UpstreamError
from muxd.kube.catalog import TIMEOUT, Catalog, decode, read_catalog, settle
from muxd.kube.client import Client
from muxd.kube.spelling import AmbiguousResource, ResolveError, Spelling, UnknownResource

__all__ = ["AmbiguousResource", "Discovery", "ResolveError", "UnknownResource"]

log = logging.getLogger(__name__)

T = TypeVar("T")

MIN_INTERVAL = 1.0  # Between readings, however many callers ask for what is not there.
MAX_AGE = 300.0  # After which a hit starts a reading in the background.


class _ServiceSpec(Struct):
    service: dict[str, object] | None = None


class _APIService(Struct):
    spec: _ServiceSpec


class _Metadata(Struct):
    uid: str


class _Namespace(Struct):
    metadata: _Metadata


class Discovery:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._catalog: Catalog = []
        self._began = -math.inf  # When the latest reading did.
        self._turn = asyncio.Lock()
        self._next: asyncio.Task[Catalog | UpstreamError] | None = None  # One yet to begin.
        self._running: asyncio.Task[Catalog | UpstreamError] | None = None

    async def resolve(self, spelling: str) -> Resource:
        """Raises ResolveError if the name is at fault, and UpstreamError if we cannot tell."""
        name = Spelling(spelling)
        with contextlib.suppress(ResolveError, UpstreamError):  # Refuse only on fresh data.
            if resource := name.match(self._catalog):
                if time.monotonic() - self._began > MAX_AGE:
                    self._schedule()
                return resource

        catalog = await self._fresh()
        with contextlib.suppress(UpstreamError):  # Its group may still be loading.
            if resource := name.match(catalog):
                return resource
        scope = name.scope(catalog)
        await settle(scope)
        if resource := name.match(catalog):
            return resource
        # One dead add-on must not turn every misspelt bare name into an outage.
        for item in scope:
            if item.error and (name.is_qualified or item.group in BUILT_IN_GROUPS):
                raise item.failure()
        raise name.unknown(catalog)

    def knows(self, spelling: str) -> bool:
        """Whether a name means something in the catalog as last read."""
        try:
            return Spelling(spelling).match(self._catalog) is not None
        except (ResolveError, UpstreamError):
            return True

    async def find(self, group: str, plural: str, version: str = "") -> Resource | None:
        """Look up an exact name on fresh data. None means that the server does not list it."""
        catalog = await self._fresh()
        versions = [v for v in catalog if v.group == group and version in ("", v.version)]
        for item in versions:
            await settle([item])
            for entry in () if item.error else item.entries:
                if entry.resource.plural == plural and entry.listable:
                    return entry.resource
        for item in versions:
            if item.error:
                raise item.failure()
        return None

    async def lookup(self, group: str, version: str, plural: str) -> Resource | None:
        """Like `find`, but a resource that is already known is taken from the cache."""
        for item in self._catalog:
            for entry in item.entries if (item.group, item.version) == (group, version) else ():
                if entry.resource.plural == plural:
                    return entry.resource if entry.listable else None
        return await self.find(group, plural, version)

    async def is_aggregated(self, resource: Resource) -> bool | None:
        """Whether another API server serves it. None if its APIService cannot be read."""
        if resource.group in BUILT_IN_GROUPS:
            return False
        name = quote(f"{resource.version}.{resource.group}", safe="")
        found = await self.read(f"/apis/apiregistration.k8s.io/v1/apiservices/{name}", _APIService)
        return None if found is None else found.spec.service is not None

    async def cluster_id(self) -> str:
        """The UID of kube-system, or "" if that cannot be read."""
        found = await self.read("/api/v1/namespaces/kube-system", _Namespace)
        return "" if found is None else found.metadata.uid

    async def read(self, path: str, shape: type[T]) -> T | None:
        """One object, or None if it does not exist or muxd may not read it."""
        try:
            return decode(await self._client.get(path, timeout=TIMEOUT), shape, path)
        except UpstreamError as error:
            if error.status in (403, 404):
                return None
            raise

    async def _fresh(self) -> Catalog:
        """Return a catalog whose reading began after this call did."""
        outcome = await asyncio.shield(self._schedule())
        if isinstance(outcome, UpstreamError):
            raise outcome
        return outcome

    def _schedule(self) -> asyncio.Task[Catalog | UpstreamError]:
        if self._next is None:
            self._next = asyncio.create_task(self._refresh(), name="discovery")
        return self._next

    async def _refresh(self) -> Catalog | UpstreamError:
        """Failure is returned, not raised, because there may be nobody left to catch it."""
        async with self._turn:
            await asyncio.sleep(self._began + MIN_INTERVAL - time.monotonic())
            self._running, self._next = self._next, None  # The loop holds tasks only weakly.
            self._began = time.monotonic()
            try:
                self._catalog = await read_catalog(self._client, self._catalog)
            except UpstreamError as error:
                log.debug("discovery failed: %s", error)
                return error
            return self._catalog
