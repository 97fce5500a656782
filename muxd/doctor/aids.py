"""Tries a configured ledger and marker as the daemon would, without writing anything."""

import asyncio
import contextlib
import secrets

from muxd.api.ledger import LedgerClient, Witness, directory_of
from muxd.api.upstream import UpstreamError
from muxd.doctor.census import Count
from muxd.doctor.domains import disparity
from muxd.kube.collection import Collection
from muxd.kube.discovery import Discovery

_PATIENCE = 5.0


async def try_watching(ledger: LedgerClient) -> str:
    """What keeps the ledger from being followed at all, if anything does."""
    try:
        async with asyncio.timeout(_PATIENCE):
            watch = ledger.watch(await ledger.revision(), secrets.token_bytes(16))
            async with contextlib.aclosing(watch):
                await anext(watch)
    except UpstreamError as error:
        return str(error)
    except TimeoutError:
        return f"it did not answer in {_PATIENCE:g}s"
    return ""


async def try_ledger(
    ledger: LedgerClient, discovery: Discovery, collection: Collection, count: Count
) -> str:
    """What shows that it is not the ledger of this resource, if anything does."""
    try:
        if revisions := await disparity(ledger.revision, collection.revision):
            why = "it is at revision {} and the API server at {}".format(*revisions)
            return f"this is not the etcd that holds the resource: {why}"
        if count.first:
            key, (uid, revision) = count.first
            witness = Witness(directory_of(collection.resource), key, uid, revision, count.revision)
        else:
            uid, revision = await discovery.kube_system()
            if not uid:
                return "it has no object to check, and kube-system is unreadable"
            witness = Witness("namespaces", "kube-system", uid, revision, await ledger.revision())
        if not await ledger.holds(witness):
            why = f"its objects are not in {witness.directory} under the prefix"
            return f"{why}: check --etcd-prefix and --etcd-servers"
    except UpstreamError as error:
        return str(error)
    return ""


async def try_marker(collection: Collection, key: str, count: Count) -> str:
    """A dry run passes authorization and admission, as the write would."""
    if not count.has_marker:
        outside = f", or not among those{collection.scope}" if str(collection.scope) else ""
        return f"the marker {key} is missing{outside}"
    try:
        await collection.annotate(key, "doctor", dry_run=True)
    except UpstreamError as error:
        return f"the marker {key} cannot be written: {error}"
    return ""
