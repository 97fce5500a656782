"""LIST from memory."""

import asyncio
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from aiohttp import web

from muxd.api.record import Record, key_of
from muxd.api.request import Exactly
from muxd.hub import ResourceRead
from muxd.shim.render import Form
from muxd.shim.request import Options, bad_token, make_token, read_token
from muxd.shim.status import AskUpstream, StatusError
from muxd.shim.stream import CHUNK_BYTES, Stream, chunks


@dataclass(frozen=True, slots=True)
class Listing:
    opening: bytes
    candidates: list[Record]  # References only. They are filtered and encoded as they are sent.


async def take_listing(read: ResourceRead, namespace: str, options: Options, form: Form) -> Listing:
    consistency, limit = options.consistency, options.limit
    # Tokens are relative to the path. A selector narrows the keys that upstream reads, but only
    # on the first page.
    prefix = key_of(namespace, "")
    if form.resource.namespaced and not options.token:
        namespace = namespace or options.fields.exact("metadata.namespace") or ""
    # Upstream reads one named object by its key, and pages by other rules.
    keyed = options.fields.exact("metadata.name") and (namespace or not form.resource.namespaced)
    paged = options.token or (isinstance(consistency, Exactly) and not options.match)
    if keyed and paged and not form.resource.derived:
        raise AskUpstream(bad_token())
    after = ""
    if options.token:
        revision, last = read_token(options.token)
        if options.version not in ("", "0"):
            raise StatusError(400, "specifying resource version is not allowed when using continue")
        consistency, after = Exactly(revision), prefix + last
    # A watch cache ignores the limit at resourceVersion 0. Events have none.
    if keyed or (options.version == "0" and form.resource.storage != "events"):
        limit = 0

    revision = await read.revision(consistency)
    metadata: dict[str, object] = {"resourceVersion": str(revision)}
    if read.traits.custom and not form.metadata_only:
        metadata["continue"] = ""
    if limit <= 0:
        records = list(read.candidates(revision, after))
    else:
        records = await read.page(revision, after, limit)
        last = records[-1].key if len(records) == limit else ""
        if remaining := last and read.count(revision, namespace, last):
            metadata["continue"] = make_token(revision, last.removeprefix(prefix))
            if not (options.labels or options.fields):
                metadata["remainingItemCount"] = remaining
    return Listing(form.list_opening(read.traits.list_kind, metadata), records)


def list_pieces(listing: Listing, read: ResourceRead, form: Form) -> Iterator[bytes]:
    yield listing.opening
    separator = b"["
    for record in listing.candidates:
        if read.admits(record):
            yield separator
            yield form.item(record.body)
            separator = b","
        else:
            yield b""
    if separator == b",":
        yield b"]}\n"
    else:
        yield b"null}\n" if form.metadata_only else b"[]}\n"


async def send(
    stream: Stream, pieces: Iterable[bytes], headers: dict[str, str], *, gzip: bool
) -> web.StreamResponse:
    """A small answer goes in one piece. A large one is streamed, and compressed if allowed."""
    rest, head = chunks(pieces), b""
    for chunk in rest:
        head += chunk
        if len(head) >= CHUNK_BYTES:
            break
        await asyncio.sleep(0)
    else:
        return web.Response(body=head, headers=headers)

    compressor = zlib.compressobj(1, wbits=31) if gzip else None
    encoding = {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"} if gzip else {}
    await stream.open(headers | encoding)
    for chunk in chain([head], rest):
        await stream.write(compressor.compress(chunk) if compressor else chunk)
    if compressor:
        await stream.write(compressor.flush())
    return await stream.finish()
