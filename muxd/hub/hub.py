"""The calls that transports make."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from typing import Self

from muxd.api.errors import Denied, Invalid, NotFound, NotReached, OutOfRange, Unavailable
from muxd.api.events import Reason
from muxd.api.record import Record, key_of
from muxd.api.request import (
    AtLeast,
    Caller,
    Consistency,
    Cursor,
    Exactly,
    Fresh,
    Order,
    Selection,
    Start,
    require_size,
)
from muxd.api.resource import Resource
from muxd.api.selectors import FieldTerm, LabelSelector
from muxd.api.upstream import UpstreamError
from muxd.config import Config
from muxd.core.cursor import CursorError, OtherCluster, Place
from muxd.core.feed import Feed
from muxd.core.lane import Lane
from muxd.core.reader import Reader
from muxd.hub import status
from muxd.hub.asking import asking_upstream
from muxd.hub.configured import Configured
from muxd.hub.forwarding import Forwarding
from muxd.hub.plan import Plan, make_plan
from muxd.hub.read import PROOF_SECONDS, Page, Read
from muxd.hub.shutdown import hand_over
from muxd.hub.single import Single
from muxd.hub.sources import Sources
from muxd.hub.subscription import Registry, Subscription
from muxd.hub.targets import Targets
from muxd.kube.client import Client

# How long a snapshot waits to include the changes that muxd already has.
_CATCH_UP_SECONDS = 1.0


class Hub:
    def __init__(self, client: Client, config: Config) -> None:
        self._client = client
        self.registry = Registry(config)
        self.sources = Sources(client, config, self.registry.feeds.rebind)
        self._targets = Targets(self.sources, client, config)
        self._configured = Configured(self.sources, self._targets)
        self._config = config
        self.ready = self._configured.ready
        self.stopping = asyncio.Event()
        self.upstream = Forwarding(client, config.unreachable_after)

    async def __aenter__(self) -> Self:
        await self._configured.start()
        self._tasks = (
            asyncio.create_task(self._configured.run(), name="configured sources"),
            asyncio.create_task(self.sources.cluster.run(), name="cluster identity"),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await self.sources.stop()
        await self.upstream.reachability.close()
        await asyncio.gather(*self._tasks, *self.registry.domains.cancel(), return_exceptions=True)

    @property
    def is_ready(self) -> bool:
        return self.ready.is_set() and not self.stopping.is_set()

    async def drain(self) -> None:
        """End every request, so that its client resumes elsewhere."""
        await hand_over(self.registry.open.values(), self._config.shutdown_grace)
        for runner in self.sources:
            for user in list(runner.users):
                user.fail(Unavailable("muxd is stopping"))

    async def watch(
        self, selections: Sequence[Selection], order: Order, start: Start, *, caller: Caller
    ) -> Subscription:
        """Open a subscription. The caller must close it."""
        plan = await self._plan(selections, caller, "watch")
        plan.refuse_repeats()
        with self._read(plan, order) as read:
            begin = await self._starter(read, start)
            return self._subscribe(read, plan, order, caller, begin)

    async def find(self, group: str, version: str, plural: str) -> Resource | None:
        """A resource that can be listed, by its exact name."""
        if view := self.sources.views.get(f"{plural}.{group}"):
            return view.resource if view.resource.version == version else None
        async with asking_upstream():
            return await self.sources.discovery.lookup(group, version, plural)

    def views(self) -> Sequence[Resource]:
        return [runner.resource for runner in self.sources.views.values()]

    def configured_resources(self) -> Sequence[Resource]:
        return [target.resource for target in self.sources.configured if target.resource.version]

    def require_allowed(self, resource: Resource, namespace: str, labels: LabelSelector) -> None:
        """Refuse what the configuration keeps muxd from serving."""
        if resource.name not in self.sources.views:
            self._configured.require_resolved()
            self._targets.configured_scope(resource, namespace, labels)

    @contextlib.asynccontextmanager
    async def single(
        self, selection: Selection, verb: str, *, caller: Caller
    ) -> AsyncIterator[Single]:
        """Hold the source for a selection in at most one namespace."""
        plan = await self._plan([selection], caller, verb)
        with self._read(plan, Order.REVISION) as read:
            yield Single(read, partial(self._subscribe, read, plan, Order.REVISION, caller))

    async def list(
        self,
        selections: Sequence[Selection],
        order: Order,
        consistency: Consistency,
        *,
        caller: Caller,
        limit: int = 0,
        token: str = "",
    ) -> Page:
        require_size("page token", token, self._config.max_cursor_bytes, "maxCursorBytes")
        plan = await self._plan(selections, caller, "list")
        plan.refuse_repeats()
        deadline = time.monotonic() + PROOF_SECONDS
        with self._read(plan, order) as read:
            while True:
                lane, after = 0, ""
                if token:
                    places, lane, after = read.feed.tokens.read_page(token)
                    await read.reach(places)
                else:
                    places = await read.places(consistency)
                if order is Order.REVISION:
                    read.require_revisions()
                try:
                    objects, next_token = await read.page(places, lane, after, limit)
                    break
                except OutOfRange:
                    # Whoever named no exact revision can have a later one.
                    if token or isinstance(consistency, Exactly) or time.monotonic() > deadline:
                        raise
            cursor = read.feed.tokens.cursor(places)
            return Page(plan.resources, objects, read.revision(places), cursor, next_token)

    async def get(
        self,
        references: Sequence[tuple[str, str, str]],
        consistency: Consistency,
        *,
        caller: Caller,
    ) -> tuple[Sequence[tuple[Lane, Record | None]], int, str]:
        """Objects named by resource, namespace and name, with their revision and a cursor."""
        if not all(name for _, _, name in references):
            raise Invalid("each object needs a name")
        plan = await self._plan(
            [_one_object(*reference) for reference in references], caller, "get"
        )
        for resource, (_, filter) in zip(plan.resources, plan.lanes, strict=True):
            if any(r.storage == resource.storage and r != resource for r in plan.resources):
                raise Invalid(f"{resource.storage} is named in two versions: choose one")
            if resource.namespaced and not filter.namespace:
                raise Invalid(f"{resource.name} is namespaced: give the object's namespace")
        with self._read(plan, Order.DEFAULT) as read:
            places = await read.places(consistency)
            lanes = {lane.filter: lane for lane in read.feed.lanes}
            found = []
            for (_, filter), (_, _, name) in zip(plan.lanes, references, strict=True):
                lane = lanes[filter]
                record = lane.source.get(key_of(filter.namespace, name), places[0].revision)
                found.append((lane, record))
            cursor = "" if plan.repeated else read.feed.tokens.cursor(places)
            return found, read.revision(places), cursor

    async def progress(
        self, selections: Sequence[Selection], revision: int, *, caller: Caller
    ) -> int:
        """Prove resources complete through a revision, or with zero, the current one."""
        with self._read(await self._plan(selections, caller, "watch"), Order.SOURCE) as read:
            await read.serving()
            read.require_revisions()
            lanes = read.feed.lanes
            revisions = [revision] * len(lanes) if revision else await read.current()
            await read.prove(revisions)
            proved = {lane.source.storage: r for lane, r in zip(lanes, revisions, strict=True)}
            for subscription in self.registry.open.values():
                for source in subscription.runners:
                    if source.storage in proved:
                        subscription.owe_bookmark(source, proved[source.storage])
            return min(lane.source.frontier for lane in lanes)

    def status(self) -> status.Status:
        return status.describe(self._client.server, self.sources, self.registry)

    def _subscribe(
        self, read: Read, plan: Plan, order: Order, caller: Caller, begin: Callable[[Feed], Reader]
    ) -> Subscription:
        read.raise_failure()
        read.feed.rebind(self.sources.cluster.uid)  # It may have changed during the wait.
        return Subscription(
            self.registry,
            read.feed,
            read.runners.values(),
            begin,
            resources=plan.resources,
            order=order,
            caller=caller.description,
        )

    async def _starter(self, read: Read, start: Start) -> Callable[[Feed], Reader]:
        """How to begin reading a feed."""
        feed = read.feed
        match start:
            case Cursor(token):
                require_size("cursor", token, self._config.max_cursor_bytes, "maxCursorBytes")
                try:
                    places = feed.tokens.read_cursor(token)
                except OtherCluster:
                    return _from_other_cluster
                return lambda shared: Reader.resume(shared, places)
            case Exactly(revision):
                return lambda shared: Reader(shared, (Place(revision),) * len(feed.lanes))
            case AtLeast(revision):
                # The watermark may be far behind a busy source, where nobody has asked for proof.
                if feed.ordered and all(source.serving for source in read.runners):
                    newest = max(source.log.newest for source in read.runners)
                    try:
                        await read.prove([newest], _CATCH_UP_SECONDS)
                    except (Denied, NotFound, Unavailable):
                        pass
                    except NotReached as error:  # The client asked for no such revision.
                        raise Unavailable(str(error)) from None
                pending = (Place(revision, pending=True),) * len(feed.lanes)
                return lambda shared: Reader(shared, pending)
            case Fresh():
                now = zip(feed.merges, await read.current(), strict=True)
                pending = tuple(Place(r, pending=True) for merge, r in now for _ in merge)
                return lambda shared: Reader(shared, pending, skip_snapshot=True)

    async def _plan(self, selections: Sequence[Selection], caller: Caller, verb: str) -> Plan:
        self._configured.require_resolved()
        async with asking_upstream():
            return await make_plan(self._targets, selections, caller, verb, self._config)

    @contextlib.contextmanager
    def _read(self, plan: Plan, order: Order) -> Iterator[Read]:
        runners = self.sources.start_all([target for target, _ in plan.lanes])
        lanes = [Lane(r.source, f) for r, (_, f) in zip(runners, plan.lanes, strict=True)]
        feed = Feed(lanes, ordered=order is not Order.SOURCE, cluster=self.sources.cluster.uid)
        with contextlib.closing(Read(feed, runners, self.registry.domains)) as read:
            try:
                yield read
            except CursorError as error:
                raise Invalid(str(error)) from None
            except UpstreamError as error:
                raise Unavailable(str(error)) from None


def _one_object(resource: str, namespace: str, name: str) -> Selection:
    term = FieldTerm("metadata.name", name, equal=True)
    return Selection(resource, (namespace,) if namespace else (), fields=str(term))


def _from_other_cluster(feed: Feed) -> Reader:
    reader = Reader(feed, (Place(0, pending=True),) * len(feed.lanes))
    for merge in feed.merges:
        reader.reset(merge, Reason.CLUSTER, "the cursor is from another cluster")
    return reader
