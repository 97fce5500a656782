"""Builds this tree's Go programs into `.tools/go/`."""

import fcntl
import functools
import shutil
import subprocess
import unittest
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]
_OUTPUT = _ROOT / ".tools" / "go"
_TREES = ("tests", "clients", "examples", "benchmarks")


class BuildError(Exception):
    """Unlike a missing Go, this is no reason to skip a test."""


def programs() -> list[str]:
    """Return the packages to build ahead of the tests: each directory that has a `main.go`."""
    mains = (main for tree in _TREES for main in (_ROOT / tree).rglob("main.go"))
    return sorted(str(main.parent.relative_to(_ROOT)) for main in mains)


@functools.cache
def build(package: str) -> Path:
    """Return the program made from a directory of any module, such as `tests/go/informer`."""
    if not shutil.which("go"):
        raise unittest.SkipTest(f"{package} cannot be built: install Go, and put it on PATH")
    program = _OUTPUT / package.replace("/", "-")
    _OUTPUT.mkdir(parents=True, exist_ok=True)
    with _OUTPUT.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another test run may be writing the same file.
        # With default flags, all modules and `go test` share one compilation of client-go.
        command = ["go", "build", "-C", _ROOT / package, "-o", program, "."]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise BuildError(f"{package} does not build:\n{done.stderr.strip()}")
    return program
