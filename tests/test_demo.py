"""`muxd demo`, in a pipe and in a terminal."""

import asyncio
import contextlib
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from muxd.cli import demo
from muxd.demo import merges, sample, story
from muxd.demo.stage import MONITORS, RELEASES, RESOURCES, new_stage
from muxd_client import AsyncClient
from tests.harness import tools
from tests.harness.daemon import Subscriber
from tests.harness.wait import until

MUXD = Path(sys.executable).with_name("muxd")


@pytest.fixture
def env(tmp_path):
    """No muxd on PATH, and a place for temporary files that the test can inspect."""
    (tmp_path / "tmp").mkdir()
    inherited = {k: v for k, v in os.environ.items() if k != "VIRTUAL_ENV"}
    return inherited | {"PATH": str(tmp_path / "nothing"), "TMPDIR": str(tmp_path / "tmp")}


@contextlib.contextmanager
def started(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def in_terminal(command, **options):
    """Yield the demo and the commands that it suggests, once it is serving."""
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.PIPE}
    with os.fdopen(ours) as screen, started([*command, "demo"], **streams, **options) as process:
        os.close(theirs)
        commands = []
        while "Ctrl-C" not in (line := next(screen)):
            if line.startswith("  # "):
                suggestion = next(screen)
                while suggestion.endswith("\\\n"):
                    suggestion += next(screen)
                commands.append(suggestion.strip())
        yield process, commands


@pytest.mark.parametrize("terminal_input", [False, True])
def test_in_a_pipe_it_tells_the_story_and_exits(env, terminal_input):
    ours, theirs = pty.openpty()
    with os.fdopen(ours), os.fdopen(theirs) as terminal:
        stdin = terminal if terminal_input else subprocess.DEVNULL
        done = subprocess.run(
            [MUXD, "demo"], stdin=stdin, env=env, capture_output=True, text=True, timeout=120
        )
    assert (done.returncode, done.stderr) == (0, "")

    by_arrival, through_muxd = done.stdout.split("\n2. ")
    assert re.findall(r"receives (\d+)", by_arrival) == ["101", "102"]
    assert "resumes after 101" in by_arrival
    assert re.search(r"release shop +version 2 +version 1 +<- STALE", by_arrival)

    assert re.findall(r"receives (\d+)", through_muxd) == ["100", "101", "102"]
    assert re.search(r"releases stalled.*resumes after 99.*receives 100", through_muxd, re.DOTALL)
    assert "STALE" not in through_muxd
    assert "MODIFIED application shop: version 2, 2 pods ready" in through_muxd
    assert "--server" not in through_muxd
    assert "muxd kubeconfig" in through_muxd


@pytest.mark.parametrize(
    ("replaced", "stand_in", "complaint", "claim"),
    [
        ("through_muxd", merges.by_arrival, "but received 101, 102", "Nothing lost"),
        ("by_arrival", merges.through_muxd, "should have left the client stale", "Lost"),
    ],
)
def test_it_fails_rather_than_claim_what_did_not_happen(
    monkeypatch, replaced, stand_in, complaint, claim
):
    said = []
    monkeypatch.setattr(story, replaced, stand_in)
    monkeypatch.setattr(demo, "write_line", said.append)
    monkeypatch.setattr(demo, "log_to_stderr", lambda level: None)
    result = CliRunner().invoke(demo.command)
    assert result.exit_code == 1
    assert complaint in result.stderr
    assert claim not in "\n".join(said)


def test_in_a_terminal_the_suggested_commands_work_until_ctrl_c(env, tmp_path):
    home = tmp_path / "a directory with spaces"
    home.mkdir()
    (home / "muxd").symlink_to(MUXD)

    def pasted(command):
        return started(f"exec {command}", shell=True, env=env, cwd=tmp_path, stdout=subprocess.PIPE)

    with in_terminal(["./muxd"], env=env, cwd=home) as (process, commands):
        watch, watch_json, listing, status, *_ = commands

        with pasted(watch) as watcher:
            changes = (line.split() for line in watcher.stdout if "MODIFIED" in line)
            rows = [next(changes) for _ in range(4)]
        assert {row[2] for row in rows} == {RELEASES.name, MONITORS.name}
        assert [int(row[0]) for row in rows] == sorted({int(row[0]) for row in rows})

        with pasted(watch_json) as watcher:
            *snapshot, synced = (json.loads(next(watcher.stdout)) for _ in range(3))
        assert [event["object"]["metadata"]["name"] for event in snapshot] == ["shop", "shop"]
        assert synced["cursor"]

        for command in listing, status:
            with pasted(command) as reader:
                output = reader.stdout.read()
                assert reader.wait() == 0
            assert all(name in output for name in (RELEASES.name, MONITORS.name, "configmaps"))

        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (0, "")
    assert not list(Path(env["TMPDIR"]).iterdir())


def test_the_suggested_kubectl_commands_read_through_muxd(env, tmp_path):
    home, temporary = tmp_path / "home", tmp_path / "a directory with spaces"
    home.mkdir()
    temporary.mkdir()
    env |= {"HOME": str(home), "TMPDIR": str(temporary), "PATH": str(tools.find("kubectl").parent)}

    def pasted(command):
        return started(f"exec {command}", shell=True, env=env, stdout=subprocess.PIPE)

    with in_terminal([MUXD], env=env) as (process, commands):
        *_, status, view, listing, watch = commands

        with pasted(view) as reader:
            assert [line.split()[0] for line in reader.stdout] == ["NAME", "blog", "search", "shop"]

        with pasted(listing) as reader:
            versions = dict(line.split() for line in reader.stdout)
            assert reader.wait() == 0
        assert list(versions) == ["NAME", "blog", "search", "shop"]
        assert versions["shop"].isdigit()

        with pasted(watch) as watcher:
            header, *_, change = (next(watcher.stdout).split() for _ in range(5))
            assert header == ["NAME", "READY"]
            assert change[1] in ("1", "2", "3")
            with pasted(f"{status} -o json") as reader:
                sources = json.load(reader.stdout)["sources"]
            assert {s["name"]: s["subscribers"] for s in sources}[
                MONITORS.name
            ] >= 2  # With the view.

        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (0, "")
    assert not [*home.iterdir(), *temporary.iterdir()]


@pytest.mark.parametrize(
    ("command", "variables", "suggested"),
    [
        (["muxd"], {}, ["muxd"]),
        (["muxd"], {"VIRTUAL_ENV": str(MUXD.parents[1])}, [str(MUXD)]),
        ([sys.executable, "-m", "muxd"], {}, [sys.executable, "-m", "muxd"]),
    ],
    ids=["on PATH", "on this terminal's PATH only", "as a module"],
)
def test_commands_name_muxd_as_another_terminal_must(env, command, variables, suggested):
    with in_terminal(command, env=env | {"PATH": str(MUXD.parent)} | variables) as (_, commands):
        assert shlex.split(commands[0])[: len(suggested) + 1] == [*suggested, "watch"]


def test_ctrl_c_during_the_story_is_quiet_but_no_success(env):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started([MUXD, "demo"], env=env, **pipes) as process:
        next(line for line in process.stdout if line.startswith("2. "))
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (130, "")
    assert not list(Path(env["TMPDIR"]).iterdir())


async def test_the_sample_forgets_its_history_without_resetting_subscribers():
    async with new_stage() as stage, AsyncClient(str(stage.daemon.grpc_address)) as client:
        sim = stage.sim
        sample.populate(sim)
        subscriber = await Subscriber(client.watch(*(r.name for r in RESOURCES))).synced()
        changing = asyncio.create_task(sample.keep_changing(sim, pause=0.001))
        await until(lambda: len(subscriber.changes) > 200)
        changing.cancel()
        assert sum(len(sim.cluster.history(r.name)) for r in sim.cluster.types) < 20

        assert sim.faults.close()
        await subscriber.reached(sim.cluster.apply(RELEASES.name, "last"))
        assert not subscriber.resets
        await subscriber.close()
