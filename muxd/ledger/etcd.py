"""The ledger, read from etcd itself. Values pass through here, and go no further."""

import asyncio
import contextlib
import posixpath
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

import grpc

from muxd.aio.tasks import Supervisor
from muxd.api.ledger import Entries, Entry, Witness, entry_of
from muxd.ledger.peers import Link, OutOfRange, Peers
from muxd.ledger.stream import Stream
from muxd.ledger.v1 import etcd_pb2 as pb

_RANGE = "/etcdserverpb.KV/Range"
_WATCH = "/etcdserverpb.Watch/Watch"
_STATUS = "/etcdserverpb.Maintenance/Status"

_READ_SECONDS = 1.0
_OPEN_SECONDS = 3.0
_LAST_REVISION = 2**63 - 1
_EVERY_KEY = b"\0", b"\0"
_ENCRYPTED = b"k8s:enc:"
# etcd drops a request for progress, without a word, while the watch lags.
_ASK_AGAIN_SECONDS = 0.1
# A daemon may wait for a revision that it learned elsewhere, or from another relay.
_ASK_ANYWAY_SECONDS = 0.25


def progress_is_sound(version: str) -> bool:
    """Before these versions, a progress report could overtake events."""
    match = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", version)
    number = tuple(map(int, match.groups())) if match else ()
    return number >= (3, 5, 13) or (3, 4, 31) <= number < (3, 5)


@dataclass(eq=False)
class _Watch:
    link: Link
    call: Stream[pb.WatchResponse]
    through: int
    sees_all: bool  # Every key, and so every revision.
    wanted: asyncio.Event = field(default_factory=asyncio.Event)


class EtcdClient:
    def __init__(self, peers: Peers, prefix: str, tasks: Supervisor) -> None:
        self._peers = peers
        self._tasks = tasks
        # As kube-apiserver tidies it.
        tidy = posixpath.normpath("/" + prefix.lstrip("/")).rstrip("/").encode()
        self._prefix, self._prefix_end = tidy + b"/", tidy + b"0"
        self._absent = self._prefix + b"muxd-reads-the-revision"
        self._latest = 0
        self._asking: set[_Watch] = set()

    async def revision(self) -> int:
        self._latest = revision = (await self._get(self._absent)).header.revision
        for watch in self._asking:
            watch.wanted.set()
        return revision

    async def holds(self, witness: Witness) -> bool:
        key = self._prefix + f"{witness.directory}/{witness.key}".encode()
        try:
            answer = await self._get(key, witness.at)
        except OutOfRange as error:
            if not _is_compacted(error):
                return False
            answer = await self._get(key)
        uid = witness.uid.encode()
        return any(
            kv.mod_revision == witness.revision
            and (kv.value.startswith(_ENCRYPTED) or (bool(uid) and uid in kv.value))
            for kv in answer.kvs
        )

    async def watch(self, after: int, secret: bytes) -> AsyncGenerator[Entries]:
        header = (await self._get(self._absent)).header  # This also finds a member that works.
        async with self._peers.link() as link, contextlib.AsyncExitStack() as stack:
            if after > header.revision:
                raise link.error(f"has not reached revision {after}: is it this cluster's etcd?")
            async with asyncio.timeout(_OPEN_SECONDS):
                after = await self._oldest(link, after)
                # kine has no members. It may take a watch of every key and then send nothing.
                watch = await self._open(link, stack, after, is_etcd=bool(header.member_id))
            yield Entries(after, after, [])
            while True:
                yield await self._next(watch, secret)

    async def _get(self, key: bytes, revision: int = 0) -> pb.RangeResponse:
        request = pb.RangeRequest(key=key, revision=min(revision, _LAST_REVISION))
        return await self._peers.call(_RANGE, request, pb.RangeResponse, _READ_SECONDS)

    async def _oldest(self, link: Link, after: int) -> int:
        """The revision itself, or if that is compacted, the one that it was compacted at.

        A watch alone cannot tell: etcd confirms it first, and finds it compacted later.
        """
        first = max(after, 1)
        try:
            await self._get(self._absent, first)
        except OutOfRange as error:
            if not _is_compacted(error):
                raise
            with link.stream(_WATCH, pb.WatchResponse) as call:
                answer = await _create(call, (self._prefix, self._prefix_end), first)
                while not answer.canceled:
                    answer = await call.read()
            if not answer.compact_revision:
                raise _ended(link, answer) from None
            # Not the one before: compaction may have dropped this revision's own deletions.
            return answer.compact_revision
        return after

    async def _open(
        self, link: Link, stack: contextlib.AsyncExitStack, after: int, *, is_etcd: bool
    ) -> _Watch:
        """Watch every key, or if etcd's roles forbid that, the prefix."""
        prefix = self._prefix, self._prefix_end
        for keys in (_EVERY_KEY, prefix) if is_etcd else (prefix,):
            call = stack.enter_context(link.stream(_WATCH, pb.WatchResponse))
            if not (answer := await _create(call, keys, after + 1)).canceled:
                break
        else:
            raise _ended(link, answer)
        watch = _Watch(link, call, after, sees_all=keys is _EVERY_KEY)
        # kine's version is a setting, and says nothing of its progress reports.
        if is_etcd and not watch.sees_all and progress_is_sound(await _version(link)):
            stack.callback(self._tasks.spawn(self._ask(watch), "etcd progress").cancel)
            self._asking.add(watch)
            stack.callback(self._asking.remove, watch)
        return watch

    async def _ask(self, watch: _Watch) -> None:
        """Bring a watch of the prefix past the revisions that other keys took."""
        while True:
            watch.wanted.clear()
            watch.call.send(pb.WatchRequest(progress=pb.WatchRequest.Progress()))
            behind = watch.through < self._latest
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ASK_AGAIN_SECONDS if behind else _ASK_ANYWAY_SECONDS):
                    await watch.wanted.wait()

    async def _next(self, watch: _Watch, secret: bytes) -> Entries:
        after, entries = watch.through, list[Entry]()
        through = after
        while True:
            answer = await watch.call.read()
            if answer.canceled or answer.compact_revision:
                raise _ended(watch.link, answer)
            # With events, the header's revision can be far ahead of what has been sent.
            if not answer.events and not answer.created and watch in self._asking:
                through = max(through, answer.header.revision)
            for event in answer.events:
                key, revision = event.kv.key, event.kv.mod_revision
                skips = watch.sees_all and revision > max(through, 1) + 1  # No key has the first.
                if skips or revision <= after or revision < through:
                    raise watch.link.error(f"sent revision {revision} after {through}")
                through = revision
                if key.startswith(self._prefix):
                    name = key.removeprefix(self._prefix).decode(errors="replace")
                    entries.append(entry_of(revision, name, secret))
            if through > after and not (answer.fragment or watch.call.has_more):
                watch.through = through
                return Entries(after, through, entries)


async def _create(
    call: Stream[pb.WatchResponse], keys: tuple[bytes, bytes], start: int
) -> pb.WatchResponse:
    create = pb.WatchRequest.Create(
        key=keys[0], range_end=keys[1], start_revision=start, fragment=True
    )
    call.send(pb.WatchRequest(create=create))
    return await call.read()


async def _version(link: Link) -> str:
    """Empty if etcd keeps it from this user."""
    try:
        status = await link.call(_STATUS, pb.StatusRequest(), pb.StatusResponse, _READ_SECONDS)
    except grpc.aio.AioRpcError as error:
        if "permission denied" not in (error.details() or ""):
            raise
        return ""
    return status.version


def _is_compacted(error: OutOfRange) -> bool:
    """etcd gives a future revision the same code."""
    return str(error).endswith("has been compacted")


def _ended(link: Link, answer: pb.WatchResponse) -> Exception:
    if answer.compact_revision:
        return link.error(f"compacted at revision {answer.compact_revision}, ahead of the watch")
    return link.error(f"ended the watch: {answer.cancel_reason or 'no reason given'}")
