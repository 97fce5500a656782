"""Real clients as child processes, so that the daemon in this one keeps running."""

import asyncio
import contextlib
import json
import os
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl

from tests.harness.wait import until


class Program:
    """Keeps all that a process prints."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.stdout = self.stderr = ""
        self._process = process
        self._reading = asyncio.gather(self._read("stdout"), self._read("stderr"))

    @classmethod
    @contextlib.asynccontextmanager
    async def running(cls, *command: str | Path, **env: str) -> AsyncIterator[Self]:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=os.environ | env
        )
        program = cls(process)
        try:
            yield program
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await program.finish()
            print(f"{command}:\n{program.stdout}{program.stderr}")  # Shown if the test fails.

    async def until(self, condition: Callable[[], Any], what: str) -> Any:
        """Wait for a condition on the output, but not once the process has ended."""

        def met() -> Any:
            result = condition()
            assert result or not self._reading.done(), f"ended before {what}: {self.stderr}"
            return result

        return await until(met, 30, what)

    async def finish(self) -> int:
        async with asyncio.timeout(30):
            await asyncio.shield(self._reading)
            return await self._process.wait()

    async def output(self) -> str:
        assert await self.finish() == 0, self.stderr
        return self.stdout

    async def _read(self, stream: str) -> None:
        async for line in getattr(self._process, stream):
            setattr(self, stream, getattr(self, stream) + line.decode())


class Informer(Program):
    """The reports of `tests/go/informer`."""

    def of(self, *events: str) -> list[dict[str, Any]]:
        return [r for r in map(json.loads, self.stdout.splitlines()) if r["event"] in events]

    @property
    def changes(self) -> list[tuple[str, str, int]]:
        reports = self.of("add", "update", "delete", "vanish")
        return [(r["event"], r["name"], int(r["revision"])) for r in reports]

    @property
    def requests(self) -> list[tuple[str, int | None, str | None]]:
        """The kind of each request, its status, and where muxd found the answer."""
        return [(_kind(r), r.get("status"), r.get("servedFrom")) for r in self.of("request")]

    async def synced(self) -> None:
        await self.until(lambda: self.of("synced"), "the informer to sync")

    async def watching(self) -> None:
        """After a list, an informer counts as synced before it has asked for a watch."""
        await self.synced()
        await self.until(
            lambda: any("watch" in kind and status == 200 for kind, status, _ in self.requests),
            "an open watch",
        )

    async def saw(self, change: tuple[str, str, int]) -> None:
        await self.until(lambda: change in self.changes, str(change))


def _kind(request: dict[str, Any]) -> str:
    query = dict(parse_qsl(request["query"]))
    if query.get("watch"):
        return "watch-list" if query.get("sendInitialEvents") == "true" else "watch"
    return "exact list" if query.get("resourceVersionMatch") == "Exact" else "list"
