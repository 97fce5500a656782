"""The Go tests. On the floor they run under the race detector."""

import subprocess

import pytest

from tests.harness import go, tools


@pytest.mark.parametrize(
    ("package", "deps"), [(p, deps) for p in go.tested() for deps in go.dependency_sets(p)]
)
def test_go_package(package, deps):
    command = [go.build_tests(package, deps), "-test.v", "-test.timeout=150s"]
    done = subprocess.run(command, cwd=tools.ROOT / package, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "--- PASS" in done.stdout
    assert "--- SKIP" not in done.stdout
