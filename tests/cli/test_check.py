"""`muxd check` as a process. Its verdicts are tested in tests/check."""

import asyncio
import json
import re
import signal

import pytest

from muxd.sim import Simulator
from tests.check.fronts import DropsContinue
from tests.check.runs import CONFIGMAP, populate
from tests.harness.wait import until


@pytest.fixture
def check(muxd, tmp_path):
    """Checks the ConfigMaps of a simulator. A long timeout costs nothing where all is well."""

    def start(sim, *flags, timeout="3m"):
        kubeconfig = sim.write_kubeconfig(tmp_path / sim.url.rpartition(":")[2])
        return muxd("check", "cm", "--kubeconfig", kubeconfig, "--timeout", timeout, *flags)

    return start


@pytest.fixture
def manifest(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps(CONFIGMAP))
    return tmp_path / "manifest.json"


async def test_a_correct_server_and_an_object_with_the_manifests_name(sim, check, manifest):
    revision = sim.cluster.apply("configmaps", "a", data={"theirs": "yes"})

    report = json.loads(await (await check(sim, "--write", manifest, "-o", "json")).output())

    assert (report["resource"], report["wrote"]) == ("configmaps", True)
    rest = {r["name"]: r["status"] for r in report["checks"] if r["status"] != "passed"}
    assert rest == dict.fromkeys(("tables", "json-patch", "apply"), "skipped")  # Not simulated.
    assert all(result["evidence"] and result["consequence"] for result in report["checks"])
    assert {k: v.revision for k, v in sim.cluster.state("configmaps").items()} == {
        "default/a": revision
    }


async def test_a_failure_exits_1_and_the_servers_words_stay_text(sim, check):
    sim.faults.fail("configmaps", 500, text="bad\x1b[2J\r\n\u202eluck\x9b")

    code, out, err = await (await check(sim)).finish()

    assert (code, err) == (1, "muxd: list failed: the resource cannot be listed\n")
    assert "bad [2J luck" in out
    assert "Informers never sync" in out
    assert out.replace("\n", "").isprintable()
    assert out.endswith("0 passed, 1 failed, 17 skipped.\n")


async def test_a_consequence_is_shown_under_its_cause(sim, muxd, tmp_path):
    populate(sim.cluster)
    async with DropsContinue(sim.url).serving(tmp_path / "kubeconfig") as kubeconfig:
        command = await muxd("check", "cm", "--kubeconfig", kubeconfig, "--timeout", "3m")
        code, out, err = await command.finish()

    assert code == 1
    assert re.fullmatch(r"muxd: whole-lists failed: [^;]* no continue token\n", err)
    assert re.search(r"^tables +skipped +a consequence of whole-lists: a Table", out, re.MULTILINE)
    assert "  Explains: tables\n" in out


async def test_a_server_that_hangs_does_not_hang_the_command(sim, check):
    sim.faults.hold_lists()
    code, out, err = await (await check(sim, timeout="3s")).finish()
    assert code == 1
    assert "no answer" in out or "did not answer discovery" in err


async def test_a_signal_deletes_what_was_created_or_says_what_is_left(check, manifest):
    async def interrupt(number, deletions_fail=False):
        async with Simulator() as sim:
            sim.faults.hold_lists()
            if deletions_fail:
                sim.faults.fail("configmaps", 403, verb="delete")
            command = await check(sim, "--write", manifest)
            await until(lambda: any(request.verb == "list" for request in sim.requests), 60)
            assert sim.cluster.state("configmaps")
            command.process.send_signal(number)
            code, out, err = await command.finish()
            left = sim.cluster.state("configmaps")
            assert all(f"could not delete {key} (403" in err for key in left)
            return code, out, bool(left)

    assert await asyncio.gather(interrupt(signal.SIGINT), interrupt(signal.SIGTERM, True)) == [
        (130, "", False),
        (143, "", True),
    ]


async def test_a_manifest_of_another_kind_is_bad_usage(sim, check, manifest):
    manifest.write_text("apiVersion: v1\nkind: Secret\n")
    assert "needs a v1 'ConfigMap'" in await (await check(sim, "--write", manifest)).failure(2)
    assert {request.method for request in sim.requests} == {"GET"}
