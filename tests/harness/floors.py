"""Virtual environments with the oldest dependencies that muxd and its Python client allow."""

import fcntl
import functools
import subprocess
import sys
import sysconfig
import unittest
import venv
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]
_CLIENT = _ROOT / "clients/python"


def client_python() -> Path:
    """Return an interpreter that has the client and its dependencies, and nothing else."""
    return _environment("client-floor", _CLIENT)


def daemon_python() -> Path:
    """Return an interpreter that has the daemon, and borrows pytest and the like from this one."""
    return _environment("floor", _ROOT, _CLIENT, Path(sysconfig.get_path("purelib")))


@functools.cache
def _environment(name: str, *after: Path) -> Path:
    """Install `requirements/NAME.txt`. Imports look there first, and then in `after`."""
    if sys.version_info >= (3, 13):
        raise unittest.SkipTest("the floors have no wheels for this Python: test with 3.11")
    pins, directory = _ROOT / "requirements" / f"{name}.txt", _ROOT / ".venv" / name
    python, stamp = directory / "bin/python", directory / "installed"
    wanted = repr((sys.version, after, pins.read_text()))
    directory.parent.mkdir(exist_ok=True)
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another test run may be halfway through installing.
        if not stamp.exists() or stamp.read_text() != wanted:
            venv.create(directory, clear=True, symlinks=True)
            pip = (sys.executable, "-m", "pip", "--python", python)
            flags = ("--quiet", "--disable-pip-version-check", "--no-compile", "--no-deps")
            subprocess.run([*pip, "install", *flags, "--requirement", pins], check=True)
            [packages] = directory.glob("lib/*/site-packages")
            (packages / "checkout.pth").write_text("".join(f"{path}\n" for path in after))
            stamp.write_text(wanted)
    return python
