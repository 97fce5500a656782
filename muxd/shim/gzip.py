"""Compression, off the event loop and with callers in turn."""

import asyncio
import zlib
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

# More would take the event loop's core. A caller has one chunk in their queue at most.
_THREADS = ThreadPoolExecutor(2, "gzip")
_turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


class Gzip:
    def __init__(self, caller: Hashable) -> None:
        self._turn = _turns.setdefault(caller, asyncio.Lock())
        self._compressor = zlib.compressobj(1, wbits=31)

    async def compress(self, chunk: bytes) -> bytes:
        async with self._turn:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(_THREADS, self._compressor.compress, chunk)

    def end(self) -> bytes:
        return self._compressor.flush()
