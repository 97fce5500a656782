"""Finds the programs that tests need, and installs the missing ones into `.tools/`.

`python -m tests.harness.tools [NAME...]` does so ahead of time and prints their paths, which
keeps downloads and builds out of the tests' time limits. A NAME is a tool, the directory of one
of this tree's Go programs, or that of a Go package followed by `.test`. Those print one path for
each set of dependencies. `go-floor` is all that is built against the oldest set.
"""

import fcntl
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.harness import go

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"

# An installer leaves its programs in the `bin` of the prefix that it is given.
Installer = Callable[[Path], None]


class Missing(unittest.SkipTest):
    """A tool cannot be had. pytest skips the test that raises this."""


class _Failed(Exception):
    """One way of getting a tool did not work. There may be another."""


def _run(*command: str | Path, env: dict[str, str] | None = None, timeout: float = 600) -> str:
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=timeout
        )
    except FileNotFoundError:
        raise _Failed(f"{name} is not installed") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _Failed(f"{name}: {error}") from None
    if done.returncode:
        last_words = " ".join(done.stderr.strip().splitlines()[-3:])
        raise _Failed(f"{name} exited with {done.returncode}: {last_words}")
    return done.stdout or done.stderr


def _conda(*packages: str) -> Installer:
    def install(prefix: Path) -> None:
        channel = ("--override-channels", "--channel", "conda-forge")
        _run("micromamba", "create", "--yes", "--prefix", prefix, *channel, *packages)

    return install


def _debian(package: str, program: str) -> Installer:
    """Takes one program out of a package. With lists of its own, that needs no root."""

    def install(prefix: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            apt = ("apt-get", f"-oDir::State::Lists={scratch}", f"-oDir::Cache={scratch}")
            _run(*apt, "update")
            _run("env", "-C", scratch, *apt, "download", package)
            _run("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), scratch)
            _run("install", "-D", Path(scratch, "usr/bin", program), prefix / "bin" / program)

    return install


def _go_install(package: str) -> Installer:
    def install(prefix: Path) -> None:
        _run("go", "install", package, env={"GOBIN": str(prefix / "bin")})

    return install


def _go_build(directory: str) -> Installer:
    def install(prefix: Path) -> None:
        _run("go", "build", "-C", ROOT / directory, "-o", prefix / "bin" / Path(directory).name)

    return install


def _setup_envtest(prefix: Path) -> None:
    setup = ["setup-envtest"]
    if not shutil.which("setup-envtest"):
        setup = ["go", "run", "sigs.k8s.io/controller-runtime/tools/setup-envtest@release-0.22"]
    output = _run(*setup, "use", "1.34.x", "--bin-dir", TOOLS / "envtest", "--print", "path")
    shutil.copytree(output.strip(), prefix / "bin", dirs_exist_ok=True)


@dataclass(frozen=True, kw_only=True)
class _Tool:
    program: str
    prefix: str
    installers: tuple[Installer, ...]
    advice: str
    version_args: tuple[str, ...] = ("--version",)
    oldest: tuple[int, int] | None = None
    newest: tuple[int, int] = (sys.maxsize, 0)


_KUBERNETES = (_conda("kubernetes-server=1.34.3", "kubernetes-client=1.34.3"), _setup_envtest)
_ENVTEST_ADVICE = "install micromamba, or set KUBEBUILDER_ASSETS=$(setup-envtest use -p path 1.34)"

_TOOLS = {
    "kube-apiserver": _Tool(
        program="kube-apiserver",
        prefix="kubernetes",
        oldest=(1, 34),
        installers=_KUBERNETES,
        advice=_ENVTEST_ADVICE,
    ),
    "kubectl": _Tool(
        program="kubectl",
        prefix="kubernetes",
        version_args=("version", "--client"),
        oldest=(1, 33),
        installers=_KUBERNETES,
        advice=_ENVTEST_ADVICE,
    ),
    "etcd-3.6": _Tool(
        program="etcd",
        prefix="etcd-3.6",
        oldest=(3, 6),
        installers=(_go_build("hack/etcd"),),
        advice="install Go, or put etcd 3.6 or later in KUBEBUILDER_ASSETS or on PATH",
    ),
    # kube-apiserver asks this one for no progress reports, so quiet watches get no bookmarks.
    "etcd-3.4": _Tool(
        program="etcd",
        prefix="etcd-3.4",
        oldest=(3, 4),
        newest=(3, 4),
        installers=(_conda("etcd=3.4.16"),),
        advice="install micromamba, or put etcd 3.4.16 on PATH",
    ),
    "kine": _Tool(
        program="kine",
        prefix="kine",
        installers=(_go_build("hack/etcd/kine"),),
        advice="install Go and a C compiler",
    ),
    "grpcurl": _Tool(
        program="grpcurl",
        prefix="grpcurl",
        installers=(
            _conda("grpcurl=1.9.3"),
            _go_install("github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.3"),
        ),
        advice="install micromamba or Go, or put grpcurl on PATH",
    ),
    "buf": _Tool(
        program="buf",
        prefix="buf",
        oldest=(1, 32),
        installers=(_conda("buf=1.66.0"), _go_install("github.com/bufbuild/buf/cmd/buf@v1.66.0")),
        advice="install micromamba or Go, or put buf on PATH",
    ),
    "helm": _Tool(
        program="helm",
        prefix="helm",
        version_args=("version", "--short"),
        oldest=(3, 12),
        installers=(_conda("kubernetes-helm=4.2.0"),),
        advice="install micromamba, or put helm on PATH",
    ),
    "prometheus": _Tool(
        program="prometheus",
        prefix="prometheus",
        installers=(_conda("prometheus=2.34.0"),),
        advice="install micromamba, or put prometheus on PATH",
    ),
    # conda-forge's prometheus lacks it. Debian gave it a package of its own in release 13.
    "promtool": _Tool(
        program="promtool",
        prefix="promtool",
        installers=(_debian("promtool", "promtool"), _debian("prometheus", "promtool")),
        advice="put promtool on PATH",
    ),
}


def find(name: str) -> Path:
    """Return a working copy of the named tool, installing it if need be, or raise `Missing`."""
    found = _find_or_install(name)
    if isinstance(found, str):
        raise Missing(found)
    return found


@functools.cache
def _find_or_install(name: str) -> Path | str:
    """Return the path, or why there is none: a failed download is not worth repeating per test."""
    tool = _TOOLS[name]
    prefix = TOOLS / tool.prefix
    candidates = [directory / tool.program for directory in _search_path(name)]
    problems = []

    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{tool.prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another test run may be halfway through installing.
        for path in filter(Path.is_file, candidates):
            try:
                return _checked(tool, path)
            except _Failed as error:
                problems.append(str(error))
        print(f"installing {name} into {prefix}", file=sys.stderr)
        for install in tool.installers:
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                install(prefix)
                return _checked(tool, prefix / "bin" / tool.program)
            except _Failed as error:
                problems.append(str(error))
    return f"{name} is missing: {tool.advice} ({'; '.join(problems)})"


def _search_path(name: str) -> Iterator[Path]:
    if name == "kubectl":
        # The one on PATH is often a cloud vendor's wrapper, of whatever version.
        server = _find_or_install("kube-apiserver")
        if isinstance(server, Path):
            yield server.parent
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        yield Path(assets).absolute()
    yield TOOLS / _TOOLS[name].prefix / "bin"
    yield TOOLS / "kubernetes" / "bin"  # setup-envtest brings an etcd along.
    yield from (Path(directory).absolute() for directory in os.get_exec_path())


def _checked(tool: _Tool, path: Path) -> Path:
    """Return the path if the program there runs and has a version that will do."""
    output = _run(path, *tool.version_args, env={"KUBECONFIG": os.devnull}, timeout=60)
    if tool.oldest:
        version = re.search(r"(\d+)\.(\d+)\.\d+", output)
        if not version:
            raise _Failed(f"{path} does not tell its version")
        if not tool.oldest <= (int(version[1]), int(version[2])) <= tool.newest:
            raise _Failed(f"{path} is version {version[0]}")
    return path


def main(names: list[str]) -> int:
    known = {name: [functools.partial(find, name)] for name in _TOOLS}
    known["go-floor"] = []
    for packages, suffix, build in (
        (go.programs(), "", go.build),
        (go.tested(), ".test", go.build_tests),
    ):
        for package in packages:
            builds = {d: functools.partial(build, package, d) for d in go.dependency_sets(package)}
            known[package + suffix] = list(builds.values())
            if "floor" in builds:
                known["go-floor"].append(builds["floor"])
    if unknown := [name for name in names if name not in known]:
        print(f"unknown tool {unknown[0]}: choose from {', '.join(known)}", file=sys.stderr)
        return 2
    status = 0
    # The floor comes last, since CI builds it in the background meanwhile.
    floor = known["go-floor"]
    gets = dict.fromkeys(get for name in names or known for get in known[name])
    for get in gets if names else sorted(gets, key=floor.__contains__):
        try:
            print(get(), flush=True)
        except (unittest.SkipTest, go.BuildError) as error:
            print(error, file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
