"""muxd as its users install it: into an empty environment, away from this checkout.

These tests need a package index, or whatever pip is configured to use instead.
"""

import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

pytestmark = pytest.mark.timeout(600)  # A first run downloads every dependency.


def run(*command, cwd):
    """PYTHONPATH could lend the checkout to the installation, and GIT_DIR redirect a commit."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "GIT_"))}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(
        command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, so that must be whole too."""
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, ROOT, cwd=dist)
    [built] = dist.glob("*.whl")
    return built


@pytest.fixture
def git_url(tmp_path_factory):
    """A repository of the files as they are now. The checkout's own may be behind, or absent."""
    repository = tmp_path_factory.mktemp("repository")
    run("git", "init", cwd=repository)
    git = ("git", f"--git-dir={repository / '.git'}", f"--work-tree={ROOT}")
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    run(*git, "add", "--all", cwd=repository)
    run(*git, *author, "commit", "--message=Snapshot", cwd=repository)
    return f"git+{repository.as_uri()}"


def test_the_wheel_holds_both_packages_with_their_types(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {"muxd/py.typed", "muxd_client/py.typed", "muxd_client/v1/muxd_pb2.pyi"} <= names
    packages = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
    assert packages == {"muxd", "muxd_client"}


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_the_demo_runs_once_installed(request, source, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    programs = tmp_path / "venv" / "bin"
    pip = (sys.executable, "-m", "pip", "--python", programs / "python")
    # Constraints choose versions but add nothing, so only declared dependencies are installed.
    pins = ("--constraint", ROOT / "requirements" / "run.txt")
    run(*pip, "install", "--no-compile", *pins, request.getfixturevalue(source), cwd=tmp_path)

    assert "Nothing lost" in run(programs / "muxd", "demo", cwd=tmp_path)
    where = "import muxd, muxd_client; print(muxd.__file__, muxd_client.__file__, sep='\\n')"
    files = run(programs / "python", "-c", where, cwd=tmp_path).splitlines()
    assert [Path(file).is_relative_to(tmp_path) for file in files] == [True, True]
