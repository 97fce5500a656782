"""Child processes: starting and ending them, and what Linux says they use."""

import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

PATIENCE = 180  # Seconds after which anything is taken to have hung.


class ProcessError(RuntimeError):
    """A child exited or hung. The message ends with its log."""


def free_ports(count: int) -> list[int]:
    """Return unused loopback ports. All are held while choosing, so they differ."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for sock in sockets:
            sock.bind(("127.0.0.1", 0))
        return [sock.getsockname()[1] for sock in sockets]


def knock(address: str) -> None:
    """Raise `OSError` unless something listens at `host:port` or `unix:path`."""
    if address.startswith("unix:"):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address.removeprefix("unix:"))
    else:
        host, _, port = address.rpartition(":")
        socket.create_connection((host, int(port))).close()


@dataclass
class Usage:
    """In seconds."""

    cpu: float = 0
    wall: float = 0


class Process:
    """Any running process. Its figures need Linux."""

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


class _Child(Process):
    """Has a `pid` once it is launched. `env` adds to this process's environment."""

    def __init__(
        self, name: str, command: Sequence[str | Path], log_file: Path, env: Mapping[str, str]
    ) -> None:
        self.name = name
        self.launches: list[float] = []  # When, by the monotonic clock.
        self._command = command
        self._log_file = log_file
        self._env = env
        self._process: subprocess.Popen[bytes] | None = None

    def stop(self) -> None:
        # Asked politely, kube-apiserver waits a minute for its watches to end.
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def _launch(self, *, piped: bool = False) -> subprocess.Popen[bytes]:
        self.launches.append(time.monotonic())
        with self._log_file.open("ab") as log:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log,
                stderr=log,
                env={**os.environ, **self._env},
            )
        self.pid = self._process.pid
        return self._process

    def _failure(self, what: str) -> ProcessError:
        tail = "\n".join(self.log().splitlines()[-20:])
        return ProcessError(f"{self.name} {what}. Its log ends:\n{tail}")


class Server(_Child):
    """A program that can be started again after it was stopped.

    `probe` raises `OSError` for as long as the server is not ready.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        log_file: Path,
        probe: Callable[[], object],
        name: str = "",
        env: Mapping[str, str] = {},
    ) -> None:
        super().__init__(name or Path(command[0]).name, command, log_file, env)
        self._probe = probe

    def start(self, timeout: float = 90) -> None:
        """Return once the server is ready. Does nothing if it already is."""
        self._await_ready(self._process or self._launch(), timeout)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Start and stop without holding up the event loop, which may be serving its upstream."""
        try:
            await asyncio.to_thread(self._await_ready, self._launch(), PATIENCE)
            yield self
        finally:
            await asyncio.to_thread(self.stop)

    def terminate(self, timeout: float = 30) -> int:
        """Ask it to end, and return its exit code."""
        assert self._process is not None
        self._process.terminate()
        code = self._process.wait(timeout)
        self._process = None
        return code

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Freeze it for the length of a block. Its connections stay open."""
        assert self._process is not None
        process = self._process
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    @property
    def crashed(self) -> bool:
        """Whether it has ended without being stopped."""
        return self._process is not None and self._process.poll() is not None

    def _await_ready(self, process: subprocess.Popen[bytes], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while process.poll() is None:
            try:
                self._probe()
                return
            except OSError as error:
                if time.monotonic() > deadline:
                    raise self._failure(f"is not ready after {timeout:g} s ({error})") from None
                time.sleep(0.05)
        raise self._failure(f"exited with {process.returncode}")


class Speaker(_Child):
    """Speaks lines of JSON on its standard streams. `spawn` makes one."""

    async def hear(self) -> Any:
        try:
            line = await asyncio.wait_for(self._answers.readline(), PATIENCE)
        except TimeoutError:
            raise self._failure("did not answer") from None
        if not line:
            raise self._failure("exited")
        return json.loads(line)

    async def ask(self, question: object) -> Any:
        self._questions.write(json.dumps(question).encode() + b"\n")
        return await self.hear()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        loop, process = asyncio.get_running_loop(), self._launch(piped=True)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(asyncio.to_thread, self.stop)
            self._answers = asyncio.StreamReader()
            protocol = asyncio.StreamReaderProtocol(self._answers)
            reading, _ = await loop.connect_read_pipe(lambda: protocol, process.stdout)
            stack.callback(reading.close)
            self._questions, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
            stack.callback(self._questions.close)
            yield self


@contextlib.asynccontextmanager
async def spawn(
    name: str, *command: str | Path, env: Mapping[str, str] = {}
) -> AsyncIterator[Speaker]:
    with tempfile.NamedTemporaryFile() as log:
        async with Speaker(name, command, Path(log.name), env).running() as speaker:
            yield speaker
