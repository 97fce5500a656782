"""Child processes, and what Linux says they use."""

import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import tempfile
import time
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from benchmarks.case import Invalid

PATIENCE = 180  # Seconds after which anything is taken to have hung.


@dataclass
class Usage:
    """In seconds."""

    cpu: float = 0
    wall: float = 0


class Process:
    def __init__(self, name: str, pid: int) -> None:
        self.name = name
        self.pid = pid

    def cpu(self) -> float:
        """User and system time of all its threads, finer than /proc's ticks of 10 ms."""
        return time.clock_gettime(~self.pid << 3 | 2)  # As clock_getcpuclockid(3) computes it.

    def memory(self, *, peak: bool = False) -> int:
        """Resident bytes."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(re.findall(rf"Vm{'HWM' if peak else 'RSS'}:\s*(\d+)", status)[0])

    @contextlib.contextmanager
    def timed(self) -> Iterator[Usage]:
        """The usage is filled in when the block ends."""
        usage, cpu, wall = Usage(), self.cpu(), time.monotonic()
        yield usage
        usage.cpu, usage.wall = self.cpu() - cpu, time.monotonic() - wall

    async def calm(self) -> None:
        """Wait, for a while at most, until it has finished whatever set-up left it to do."""
        for _ in range(40):
            before = self.cpu()
            await asyncio.sleep(0.25)
            if self.cpu() - before < 0.0125:  # A twentieth of a core.
                return


class Child(Process):
    """Speaks lines of JSON on its standard streams."""

    def __init__(self, name: str, process: asyncio.subprocess.Process, log: IO[bytes]) -> None:
        super().__init__(name, process.pid)
        self._process = process
        self._log = log

    async def hear(self) -> Any:
        assert self._process.stdout
        try:
            line = await asyncio.wait_for(self._process.stdout.readline(), PATIENCE)
        except TimeoutError:
            raise self._failure("did not answer") from None
        if not line:
            raise self._failure("exited")
        return json.loads(line)

    async def ask(self, question: object) -> Any:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(question).encode() + b"\n")
        return await self.hear()

    async def listening(self, port: int) -> None:
        deadline = time.monotonic() + PATIENCE
        while self._process.returncode is None and time.monotonic() < deadline:
            with contextlib.suppress(ConnectionError):
                socket.create_connection(("127.0.0.1", port)).close()
                return
            await asyncio.sleep(0.02)
        raise self._failure("did not start")

    def _failure(self, what: str) -> Invalid:
        self._log.seek(0)
        last_words = self._log.read()[-1000:].decode(errors="replace").strip()
        return Invalid(f"{self.name} {what}: {last_words}")


@contextlib.asynccontextmanager
async def spawn(
    name: str, *command: str | Path, env: Mapping[str, str] | None = None
) -> AsyncIterator[Child]:
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=log, env={**os.environ, **(env or {})}
        )
        try:
            yield Child(name, process, log)
        finally:
            if process.returncode is None:
                # `process.kill` would reap a child that has just exited, and make asyncio warn.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
            await process.wait()
