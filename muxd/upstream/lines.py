"""Splitting a watch into lines. aiohttp's own reader refuses long ones and yields one at a time."""

import aiohttp

from muxd.upstream.errors import UpstreamError

MAX_LINE_BYTES = 32 << 20


class LineStream:
    def __init__(self, content: aiohttp.StreamReader) -> None:
        self._content = content
        self._partial = bytearray()

    async def read(self) -> list[bytes]:
        """Return the complete lines that have arrived, waiting for one. Empty at a clean end.

        Cancelling loses nothing: each chunk is either returned or kept before the next wait.
        """
        while len(self._partial) <= MAX_LINE_BYTES:
            try:
                chunk = await self._content.readany()
            except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, RuntimeError):
                # RuntimeError is aiohttp's word for a connection that closed between two reads.
                raise UpstreamError("the connection broke during a watch") from None
            if not chunk:
                if self._partial.strip():
                    raise UpstreamError("the watch ended in the middle of a line")
                return []

            *lines, rest = chunk.split(b"\n")
            if lines and self._partial:
                self._partial += lines[0]
                if len(self._partial) > MAX_LINE_BYTES:
                    break
                lines[0] = bytes(self._partial)
                self._partial.clear()
            self._partial += rest
            if lines := [line for line in lines if line and not line.isspace()]:
                return lines
        raise UpstreamError(f"the watch sent a line of more than {MAX_LINE_BYTES >> 20} MiB")
