"""Servers as child processes on loopback."""

import contextlib
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path


def free_ports(count: int) -> list[int]:
    """Return unused loopback ports. All are held while choosing, so they differ."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for sock in sockets:
            sock.bind(("127.0.0.1", 0))
        return [sock.getsockname()[1] for sock in sockets]


class Server:
    """A program that can be started again after it was stopped.

    `probe` raises `OSError` for as long as the server is not ready.
    """

    def __init__(
        self, command: Sequence[str | Path], *, log_file: Path, probe: Callable[[], object]
    ) -> None:
        self._command = command
        self._log_file = log_file
        self._probe = probe
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, timeout: float = 90) -> None:
        """Return once the server is ready. Does nothing if it already is."""
        if self._process is None:
            with self._log_file.open("ab") as log:
                self._process = subprocess.Popen(
                    self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
        deadline = time.monotonic() + timeout
        while self._process.poll() is None:
            try:
                self._probe()
                return
            except OSError as error:
                if time.monotonic() > deadline:
                    raise self._failure(f"is not ready after {timeout:g} s ({error})") from None
                time.sleep(0.05)
        raise self._failure(f"exited with {self._process.returncode}")

    def stop(self) -> None:
        # Asked politely, kube-apiserver waits a minute for its watches to end.
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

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

    def _failure(self, what: str) -> RuntimeError:
        tail = "\n".join(self._log_file.read_text(errors="replace").splitlines()[-20:])
        return RuntimeError(f"{self._command[0]} {what}. Its log ends:\n{tail}")
