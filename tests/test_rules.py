"""The checks that guard the core's purity can fail."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def check(tmp_path):
    """Adds a line to a copy of the source, and gives what a checker says of that."""
    for name in ("muxd", "hack"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".importlinter", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)

    def run(path, text, program, *arguments):
        with (tmp_path / "muxd" / path).open("a") as file:
            file.write(f"\n{text}\n")
        command = [Path(sys.executable).with_name(program), *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 1, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("path", "line", "complaint"),
    [
        ("core/proof.py", "import time", "muxd.core.proof -> time"),
        ("api/record.py", "import random", "muxd.api.record -> random"),
        ("hub/hub.py", "import muxd.kube.client", "muxd.hub.hub -> muxd.kube.client"),
        ("shim/lists.py", "import muxd.hub.read", "muxd.shim.lists -> muxd.hub.read"),
        ("shim/lists.py", "import muxd.rpc", "muxd.shim.lists -> muxd.rpc"),
        ("stray.py", "", "muxd.stray has no row"),
    ],
)
def test_an_import_is_refused(check, path, line, complaint):
    assert complaint in check(path, line, "lint-imports", "--no-cache")


def test_only_the_core_assigns_its_fields(check):
    text = """from muxd.core.source import Source
def meddle(source: Source) -> None:
    source.serving = True
    source.progress.sure += 1"""
    said = check("stray.py", text, "mypy", "muxd/stray.py")
    assert "may assign muxd.core.source.Source.serving" in said
    assert "may assign muxd.core.progress.Progress.sure" in said


def test_a_task_needs_a_supervisor(check):
    said = check("hub/hub.py", "asyncio.create_task(asyncio.sleep(1))", "ruff", "check", "muxd/hub")
    assert "A Supervisor owns every background task" in said
