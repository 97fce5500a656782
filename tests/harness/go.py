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
    return _packages_with("main.go")


def tested() -> list[str]:
    """Return the packages that have Go tests, which are also built ahead."""
    return _packages_with("*_test.go")


@functools.cache
def build(package: str) -> Path:
    """Return the program made from a directory of any module, such as `tests/go/informer`."""
    # With default flags, all modules share one compilation of client-go.
    return _compile(package, "", "build")


@functools.cache
def build_tests(package: str) -> Path:
    """Return a package's tests as a program, with the race detector where that is affordable.

    It compiles every dependency a second time, which for k8s.io/apiserver takes minutes.
    """
    directory = _ROOT / package
    module = next(d / "go.mod" for d in (directory, *directory.parents) if (d / "go.mod").exists())
    race = () if "k8s.io/apiserver" in module.read_text() else ("-race",)
    return _compile(package, ".test", "test", "-c", *race, "-vet=off")


def _packages_with(pattern: str) -> list[str]:
    files = (file for tree in _TREES for file in (_ROOT / tree).rglob(pattern))
    return sorted({str(file.parent.relative_to(_ROOT)) for file in files})


def _compile(package: str, suffix: str, *verb: str) -> Path:
    if not shutil.which("go"):
        raise unittest.SkipTest(f"{package} cannot be built: install Go, and put it on PATH")
    program = _OUTPUT / (package.replace("/", "-") + suffix)
    _OUTPUT.mkdir(parents=True, exist_ok=True)
    with _OUTPUT.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another test run may be writing the same file.
        command = ["go", *verb, "-o", program, "."]
        done = subprocess.run(command, cwd=_ROOT / package, capture_output=True, text=True)
    if done.returncode:
        raise BuildError(f"{package} does not build:\n{done.stderr.strip()}")
    return program
