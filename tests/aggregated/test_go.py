"""The Go tests of views, without -race: that would compile k8s.io/apiserver a second time."""

import subprocess
from pathlib import Path

import pytest

from tests.harness import go

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=["clients/go/view", "clients/go/viewrest", "examples/apiserver"])
def program(request, tmp_path):
    go.build("examples/apiserver")  # It has all that these import, and reports a missing Go.
    path = tmp_path / "test"
    subprocess.run(
        ["go", "test", "-C", ROOT / request.param, "-c", "-vet=off", "-ldflags=-s -w", "-o", path],
        check=True,
    )
    return path


@pytest.mark.timeout(60, func_only=True)
def test_passes(program):
    done = subprocess.run([program, "-test.v"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "--- PASS" in done.stdout
