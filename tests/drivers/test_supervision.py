"""A bug in a background task is logged. The task starts again, or what depends on it fails."""

import asyncio

import pytest

from muxd.aio.tasks import Supervisor
from muxd.api.errors import Unavailable
from muxd.api.facts import Facts
from muxd.api.request import Caller
from muxd.auth import Gate
from muxd.config import Config, SourceConfig
from muxd.core.cluster import Cluster, Comparison
from muxd.core.proof import Prover
from tests.drivers.rig import Rig
from tests.simulation.clock import virtual
from tests.simulation.history import AGGREGATED


@pytest.fixture
def fail_once(monkeypatch, caplog):
    def plant(owner, method):
        def buggy(*_):
            monkeypatch.undo()
            raise ZeroDivisionError("planted")

        monkeypatch.setattr(owner, method, buggy)

    yield plant
    logged = caplog.get_records("call")
    assert any("ZeroDivisionError: planted" in (record.exc_text or "") for record in logged)
    logged.clear()


@virtual
async def test_identity_checks_go_on(fail_once):
    async with Rig() as muxd:
        subscriber = await muxd.subscribe(AGGREGATED)
        await asyncio.sleep(10)
        fail_once(Cluster, "identified")
        muxd.cluster.replace()
        muxd.link.end_watches("close")
        await asyncio.sleep(10)
        assert subscriber.resets == ["cluster"]


@virtual
async def test_a_source_fails_its_subscribers_and_a_pinned_one_starts_again(fail_once):
    async with Rig(sources=(SourceConfig(resource="pods"),)) as muxd:
        victim, bystander = await muxd.subscribe("pods"), await muxd.subscribe("secrets")
        stopped = muxd.source("pods")
        fail_once(Prover, "step")
        stopped.observer.attend()
        await asyncio.sleep(1)
        assert isinstance(victim.task.exception(), Unavailable)
        assert not bystander.task.done()
        assert muxd.source("pods") is not stopped
        assert muxd.source("pods").serving


@virtual
async def test_a_comparison_fails_those_who_wait_for_it(fail_once):
    async with Rig() as muxd:
        fail_once(Comparison, "take")
        first = await muxd.subscribe("pods", "secrets")
        assert isinstance(first.task.exception(), Unavailable)
        assert (await muxd.subscribe("pods", "secrets")).events == ["SYNCED"]


@virtual
async def test_a_stream_whose_access_cannot_be_checked_ends(fail_once):
    caller, endings = Caller("alice"), []
    caller.token = "a token"
    async with Supervisor() as tasks:
        with Gate(None, None, Facts(), Config(), tasks).stream(caller) as permit:
            permit.enforce(endings.append)
            await asyncio.sleep(200)
            assert endings == []
            fail_once(Caller, "recheck")
            await asyncio.sleep(61)
    assert [type(error) for error in endings] == [Unavailable]


@virtual
async def test_no_task_outlives_the_daemon():
    async with Rig(sources=(SourceConfig(resource="pods"),)) as muxd:
        await muxd.subscribe("pods", "secrets")
    assert asyncio.all_tasks() == {asyncio.current_task()}
