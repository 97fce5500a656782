"""Builds this tree's Go programs into `.tools/go/`, against either of two sets of dependencies.

`floor` is what a module's own go.mod asks for, on the oldest Go. `newest` is the workspace in
hack/newest, on the installed Go. Compiling a set takes minutes, so each has one set of flags, which
lets all modules share the work. The floor's have the race detector.
"""

import fcntl
import functools
import os
import shutil
import subprocess
import unittest
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]
_OUTPUT = _ROOT / ".tools" / "go"
_FOR_USERS = ("clients", "examples")
_TREES = ("tests", *_FOR_USERS, "benchmarks")

_FLOOR_GO = "go1.24.13"
_ENVIRONMENTS = {
    "floor": {"GOWORK": "off", "GOTOOLCHAIN": _FLOOR_GO},
    "newest": {"GOWORK": str(_ROOT / "hack/newest/go.work")},
}
_FLAGS = {"floor": ("-race",), "newest": ()}


class BuildError(Exception):
    """Unlike a missing Go, this is no reason to skip a test."""


def programs() -> list[str]:
    """Return the packages to build ahead of the tests: each directory that has a `main.go`."""
    return _packages_with("main.go")


def tested() -> list[str]:
    """Return the packages that have Go tests, which are also built ahead."""
    return _packages_with("*_test.go")


def modules_for_users() -> list[str]:
    """Return the modules that users import or copy, which must work on the floor."""
    return _packages_with("go.mod", _FOR_USERS)


def dependency_sets(package: str) -> tuple[str, ...]:
    return ("floor", "newest") if Path(package).parts[0] in _FOR_USERS else ("newest",)


@functools.cache
def build(package: str, deps: str | None = None) -> Path:
    """Return the program made from a directory of any module, such as `tests/go/informer`."""
    return _compile(package, deps or _chosen(package), "", "build")


@functools.cache
def build_tests(package: str, deps: str | None = None) -> Path:
    """Return a package's tests as a program."""
    return _compile(package, deps or _chosen(package), ".test", "test", "-c", "-vet=off")


def _chosen(package: str) -> str:
    deps = os.environ.get("GO_DEPS") or "newest"
    if deps not in _ENVIRONMENTS:
        raise BuildError(f"GO_DEPS is {deps!r}: choose from {', '.join(_ENVIRONMENTS)}")
    return deps if deps in dependency_sets(package) else "newest"


def _packages_with(pattern: str, trees: tuple[str, ...] = _TREES) -> list[str]:
    files = (file for tree in trees for file in (_ROOT / tree).rglob(pattern))
    return sorted({str(file.parent.relative_to(_ROOT)) for file in files})


def _compile(package: str, deps: str, suffix: str, *verb: str) -> Path:
    program = _OUTPUT / deps / (package.replace("/", "-") + suffix)
    program.parent.mkdir(parents=True, exist_ok=True)
    with program.parent.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another test run may be writing the same file.
        if problem := _toolchain_problem(deps):
            raise unittest.SkipTest(f"{package} cannot be built: {problem}")
        done = _go(deps, _ROOT / package, *verb, *_FLAGS[deps], "-o", str(program), ".")
    if done.returncode:
        raise BuildError(f"{package} does not build on the {deps}:\n{done.stderr.strip()}")
    return program


@functools.cache
def _toolchain_problem(deps: str) -> str | None:
    if not shutil.which("go"):
        return "install Go, and put it on PATH"
    done = _go(deps, _ROOT, "version")  # Downloads the toolchain, if it is another.
    return done.stderr.strip() if done.returncode else None


def _go(deps: str, directory: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    env = os.environ | _ENVIRONMENTS[deps]
    return subprocess.run(
        ["go", *arguments], cwd=directory, env=env, capture_output=True, text=True
    )
