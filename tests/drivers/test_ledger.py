"""When the ledger is believed, and what happens when it should not be."""

import asyncio

import pytest

from muxd.aio.tasks import now
from muxd.api.ledger import Entries
from muxd.api.request import Fresh, Order, Selection
from muxd.api.selectors import LabelSelector
from muxd.api.work import finish
from muxd.config import SourceConfig
from tests.drivers.rig import Rig
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual
from tests.simulation.server import ApiServer

IN_ORDER = ["ADDED a/brief", "DELETED a/brief", "ADDED a/x"]


def with_secrets(present=True):
    api = ApiServer()
    if present:
        api.cluster.put("secrets", "b/kept")
    return api


@pytest.mark.parametrize("present", [True, False], ids=["objects", "empty"])
@virtual
async def test_it_proves_with_no_request_and_has_no_blind_spot(present):
    async with Rig(with_secrets(present), "sound") as muxd:
        subscriber = await muxd.subscribe("pods", "secrets")
        began = now()
        muxd.flicker("secrets", 2)
        assert await muxd.hold(subscriber) > 1.9
        assert subscriber.events[-3:] == IN_ORDER
        assert max([await muxd.hold(subscriber) for _ in range(10)]) < 0.08
        current = muxd.cluster.put("leases", "a/x")
        page = await muxd.hub.list([Selection("secrets")], Order.DEFAULT, Fresh(), caller=CALLER)
        assert (page.revision, muxd.kinds(began)) == (current, set())
        assert muxd.status("secrets").proof == "ledger"


@pytest.mark.parametrize(
    ("kind", "named"),
    [
        ("wrong prefix", "check --etcd-prefix"),
        ("another etcd", "not the etcd that holds the resource"),
        ("misnamed", "not in secrets under the prefix"),
    ],
)
@pytest.mark.parametrize("present", [True, False], ids=["objects", "empty"])
@virtual
async def test_a_wrong_one_releases_nothing_early_and_is_named(kind, named, present, caplog):
    async with Rig(with_secrets(present), kind) as muxd:
        subscriber = await muxd.subscribe("pods", "secrets")
        muxd.link.lagging["secrets"] = now() + 2
        muxd.cluster.put("secrets", "a/late")
        await muxd.hold(subscriber)
        assert subscriber.events[-2:] == ["ADDED a/late", "ADDED a/x"]
        await asyncio.sleep(1)
        assert await muxd.hold(subscriber) < 0.3
        status = muxd.status("secrets")
        assert (status.proof, subscriber.resets) == ("list", [])
        assert named in status.troubles[0]
        assert named in caplog.text


@virtual
async def test_a_stalled_one_gives_way_until_it_recovers(caplog):
    async with Rig(with_secrets(), "sound") as muxd:
        subscriber = await muxd.subscribe("pods", "secrets")
        muxd.etcd.lagging_until = now() + 30
        assert 0.5 < await muxd.hold(subscriber) < 0.8
        assert await muxd.hold(subscriber) < 0.3
        assert "stalled" in finish(muxd.hub.status()).ledger.trouble
        assert "stalled" in caplog.text
        await asyncio.sleep(50)
        began = now()
        await muxd.hold(subscriber)
        assert (muxd.kinds(began), finish(muxd.hub.status()).ledger.trouble) == (set(), "")
        assert subscriber.resets == []


@pytest.mark.parametrize("lag", [0, 1], ids=["event first", "proof first"])
@virtual
async def test_one_that_lacks_an_event_is_distrusted_and_what_relied_on_it_is_reset(lag):
    async with Rig(with_secrets(), "sound") as muxd:
        subscriber = await muxd.subscribe("pods", "secrets")
        await muxd.hold(subscriber)
        muxd.link.lagging["secrets"] = now() + lag
        muxd.etcd.lagging_until = now() + 0.2 * (not lag)
        muxd.etcd.hidden.add(muxd.cluster.put("secrets", "a/hidden"))
        await muxd.hold(subscriber)
        await asyncio.sleep(300)
        assert "lacks revision" in finish(muxd.hub.status()).ledger.trouble
        assert bool(subscriber.resets) == bool(lag)
        assert "ADDED a/hidden" in subscriber.events
        assert await muxd.hold(subscriber) < 0.3


@virtual
async def test_a_source_narrowed_by_label_is_proved_otherwise_only_past_keys_that_it_lacks():
    narrowed = SourceConfig(resource="secrets", labels=LabelSelector.parse("tier=web"))
    async with Rig(ApiServer(), "sound", sources=(narrowed,)) as muxd:
        subscriber = await muxd.subscribe("pods", Selection("secrets", labels="tier=web"))
        began = now()
        await muxd.hold(subscriber)
        assert muxd.kinds(began) == set()
        muxd.cluster.put("secrets", "a/other", tier="db")
        for _ in range(5):
            await muxd.hold(subscriber)
        assert len(muxd.times("proof", began)) == 1


@virtual
async def test_a_stall_between_two_awaited_revisions_is_noticed():
    async with Rig(with_secrets(), "sound") as muxd:
        subscriber = await muxd.subscribe("pods", "secrets")
        await muxd.hold(subscriber)
        await asyncio.sleep(2)
        ledger, muxd.etcd.lagging_until = muxd.session.ledger, now() + 1000
        for resource in ("pods", "secrets"):
            muxd.cluster.put("leases", "a/x")
            muxd.cluster.put(resource, f"a/{resource}")
            await asyncio.sleep(0.1)
        last_batch = Entries(ledger.through, ledger.through + 1, [])
        ledger.take(ledger.state.request, last_batch, now())
        await asyncio.sleep(1.5)
        assert subscriber.events[-1] == "ADDED a/secrets"


@virtual
async def test_after_a_compaction_it_takes_over_from_the_lists_of_a_namespace():
    api = ApiServer(page=500)
    api.cluster.put("secrets", *(f"b/{i}" for i in range(60)))
    async with Rig(api, "sound") as muxd:
        subscriber = await muxd.subscribe("pods", Selection("secrets", ("a",)))
        muxd.etcd.down_until = now() + 1
        muxd.etcd.cut()
        await muxd.hold(subscriber)
        muxd.cluster.compact("pods", muxd.cluster.revision("pods"))
        await asyncio.sleep(5)
        assert muxd.status("secrets").proof == "ledger"
        await muxd.hold(subscriber)
        muxd.flicker("secrets", 2)
        assert await muxd.hold(subscriber, key="a/y") > 1.9
        assert subscriber.events[-3:] == [*IN_ORDER[:2], "ADDED a/y"]


@virtual
async def test_a_list_that_was_under_way_when_it_recovered_overlooks_nothing(monkeypatch):
    async def queued(*arguments):
        await served.wait()
        return await arrive(*arguments)

    async with Rig(with_secrets(), "sound") as muxd:
        subscriber = await muxd.subscribe("pods", "secrets")
        served, arrive = asyncio.Event(), muxd.link._arrive
        monkeypatch.setattr(muxd.link, "_arrive", queued)
        muxd.etcd.lagging_until = now() + 1
        assert await muxd.hold(subscriber, key="a/y") > 0.9
        muxd.flicker("secrets", 2)
        asyncio.get_running_loop().call_later(0.2, served.set)
        assert await muxd.hold(subscriber) > 1.9
        assert (subscriber.events[-3:], len(muxd.times("proof"))) == (IN_ORDER, 1)
