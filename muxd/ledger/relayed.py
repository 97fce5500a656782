"""The ledger, read from a relay."""

import asyncio
import itertools
from collections.abc import AsyncGenerator

from muxd.api.ledger import Entries, Entry, Witness
from muxd.ledger.peers import Peers
from muxd.ledger.v1 import ledger_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["LedgerService"].full_name

# A little longer than the relay waits for etcd, so that its account of a failure arrives.
_READ_SECONDS = 1.5
_OPEN_SECONDS = 5.0


class RelayClient:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers

    async def revision(self) -> int:
        method, request = f"/{SERVICE_NAME}/Revision", pb.RevisionRequest()
        answer = await self._peers.call(method, request, pb.RevisionResponse, _READ_SECONDS)
        return answer.revision

    async def holds(self, witness: Witness) -> bool:
        method, request = f"/{SERVICE_NAME}/Holds", pb.HoldsRequest(**witness._asdict())
        return (await self._peers.call(method, request, pb.HoldsResponse, _READ_SECONDS)).holds

    async def watch(self, after: int, secret: bytes) -> AsyncGenerator[Entries]:
        method, request = f"/{SERVICE_NAME}/Follow", pb.FollowRequest(after=after, secret=secret)
        async with self._peers.link() as link:
            with link.stream(method, pb.FollowResponse) as call:
                call.send(request)
                async with asyncio.timeout(_OPEN_SECONDS):
                    batches = [await call.read()]
                while True:
                    if any(a.through != b.after for a, b in itertools.pairwise(batches)):
                        raise link.error("it skipped revisions")
                    entries = [
                        Entry(e.revision, e.directory, e.namespace, e.name)
                        for batch in batches
                        for e in batch.entries
                    ]
                    yield Entries(batches[0].after, batches[-1].through, entries)
                    batches = [await call.read()]
                    while call.has_more:
                        batches.append(await call.read())
