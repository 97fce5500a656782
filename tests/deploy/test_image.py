"""Follows the Dockerfile's build stage without a container engine."""

import os
import re
import shlex
import shutil
import subprocess
import sys

from muxd import __version__
from tests.deploy.manifests import DEPLOY
from tests.harness.tools import ROOT


def copy(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, destination, ignore=ignore, dirs_exist_ok=True)
    else:
        shutil.copy(source, destination)


def test_the_install_steps_yield_a_complete_muxd(tmp_path):
    context, source, prefix = tmp_path / "context", tmp_path / "src", tmp_path / "opt"
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            copy(ROOT / line[1:], context / line[1:])
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # Compiling bytecode is slow, and changes no behaviour.
    env |= {"PIP_COMPILE": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "true"}

    def run(command):
        done = subprocess.run(command, shell=True, cwd=source, env=env, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout.decode()

    source.mkdir()
    build_stage = (DEPLOY / "Dockerfile").read_text().split("\nFROM ")[1]
    for line in build_stage.splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "COPY":
            origin, destination = rest.split()
            copy(context / origin, source / destination)
        elif instruction == "RUN":
            here = {"/src": source, "/opt/muxd": prefix, "python": sys.executable}
            pattern = "|".join(here)
            run(re.sub(pattern, lambda found, here=here: shlex.quote(str(here[found[0]])), rest))

    shutil.rmtree(source)  # The final stage has only the environment.
    source.mkdir()
    programs = shlex.quote(str(prefix / "bin"))
    run(f"{programs}/pip check")
    run(f"{programs}/python -c 'import muxd.daemon, muxd_client'")
    assert __version__ in run(f"{programs}/muxd --version")
