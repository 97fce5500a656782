"""Serves the sample cluster, and suggests commands to try on it."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from muxd.cli.kubeconfig import kubeconfig_for
from muxd.demo import applications, sample
from muxd.demo.race import Say
from muxd.demo.stage import Stage, new_stage


async def serve(say: Say) -> NoReturn:
    async with new_stage() as stage, applications.served(stage):
        sample.populate(stage.sim)
        await applications.built(stage)
        say("\nmuxd is now serving a sample cluster that keeps changing. In another terminal, try:")
        for purpose, command in (_muxd_commands(stage) | _kubectl_commands(stage)).items():
            say(f"\n  # {purpose}\n  {command}")
        say("\nPress Ctrl-C to stop.")
        await sample.keep_changing(stage.sim)


def _muxd_commands(stage: Stage) -> dict[str, str]:
    def muxd(arguments: str) -> str:
        return f"{shlex.join(_invocation())} {arguments} --server {stage.daemon.grpc_address}"

    return {
        "Follow both resources, in revision order": muxd("watch releases monitors"),
        "Follow one application, as JSON with a cursor to resume from": muxd(
            "watch releases monitors -l app=shop -o json"
        ),
        "Read three resources at one revision": muxd("list releases monitors configmaps"),
        "See that all clients share one watch of each resource": muxd("status"),
    }


def _kubectl_commands(stage: Stage) -> dict[str, str]:
    """With a kubeconfig and a cache of their own, so that they leave ~/.kube alone."""
    kubeconfig = stage.directory / "muxd.kubeconfig"
    kubeconfig.write_text(kubeconfig_for(stage.daemon.http_address))
    flags = ["--kubeconfig", str(kubeconfig), "--cache-dir", str(stage.directory / "cache")]

    def kubectl(arguments: str) -> str:
        return f"kubectl {arguments} \\\n      {shlex.join(flags)}"

    return {
        "Read the view with kubectl": kubectl("get applications"),
        "muxd also serves the Kubernetes API: list from its memory with kubectl": kubectl(
            "get releases -o custom-columns=NAME:.metadata.name,VERSION:.spec.version"
        ),
        "Watch with kubectl, through the same shared watch": kubectl(
            "get monitors --watch -o custom-columns=NAME:.metadata.name,READY:.status.ready"
        ),
    }


def _invocation() -> list[str]:
    """How to run this very muxd from another terminal, in any directory."""
    program = Path(sys.argv[0]).absolute()
    if program.name != "muxd":
        return [sys.executable, "-m", "muxd"]
    # A virtual environment is activated for one terminal only.
    activated = os.environ.get("VIRTUAL_ENV")
    on_path = shutil.which("muxd") == str(program)
    if on_path and not (activated and program.is_relative_to(activated)):
        return ["muxd"]
    return [str(program)]
