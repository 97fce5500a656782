"""Markers on kube-apiserver."""

import asyncio

import pytest

from muxd.api.selectors import LabelSelector
from tests.harness.api import Api
from tests.harness.wait import until
from tests.realities.scene import BUSY, QUIET


def patches(proxy):
    return sum(request.method == "PATCH" for request in proxy.requests)


async def rest(proxy):
    """Wait for a second without a write, which is ten times a marker's pace."""

    async def is_resting():
        before = patches(proxy)
        await asyncio.sleep(1)
        return patches(proxy) == before

    await until(is_resting, 10)


async def test_a_marker_orders_what_a_list_would_miss_and_is_not_written_while_idle(scene, proxy):
    kept = {"data": {"a": "Yg=="}, "metadata": {"annotations": {"theirs": "kept"}}}
    await scene.api.apply(QUIET, "marker", scene.namespace, **kept)
    await scene.api.apply(BUSY, "marker", scene.namespace)
    await scene.start(proxy.kubeconfig, markers=(BUSY, QUIET), proofs="stream")
    assert patches(proxy) == 0
    await scene.merge()

    proxy.hold(QUIET)
    await scene.write(QUIET)
    name = scene.written[-1][1]
    gone = await scene.api.delete(QUIET, name, scene.namespace)
    scene.written.append((QUIET, name, int(gone["metadata"]["resourceVersion"])))
    await scene.write(BUSY)
    await scene.merged.told("stalled")
    proxy.release(QUIET)
    await scene.play(3)
    await scene.check()
    await rest(proxy)

    quiet = await scene.source(QUIET)
    assert (quiet.proof, quiet.troubles, quiet.late_events) == ("marker", (), 0)
    assert quiet.proofs["marker"] >= 3
    assert "list" not in quiet.proofs
    marker = await scene.api.get(QUIET, "marker", scene.namespace)
    assert marker["data"] == kept["data"]
    assert set(marker["metadata"]["annotations"]) == {"theirs", "muxd.io/marker"}


@pytest.mark.parametrize("proofs", ["stream", "all"])
async def test_two_markers_on_two_replicas_come_to_rest(scene, proxy, proofs):
    for resource in (BUSY, QUIET):
        await scene.api.apply(resource, "marker", scene.namespace)
    await scene.start(proxy.kubeconfig, markers=(BUSY, QUIET), proofs=proofs)
    await scene.merge()
    other = await (await scene.replica()).subscribe(*scene.select(BUSY, QUIET)).synced()
    await scene.play(3)
    await other.reached(scene.written[-1][2])
    await rest(proxy)
    assert patches(proxy) >= 3
    assert not other.resets
    await scene.check()


@pytest.mark.parametrize(
    ("fault", "words"),
    [("missing", "missing"), ("forbidden", "forbidden"), ("outside", "where scene")],
)
async def test_a_bad_marker_is_named_and_other_proofs_take_over(
    scene, proxy, tmp_path, caplog, fault, words
):
    if fault != "missing":
        await scene.api.apply(QUIET, "marker", scene.namespace)
    token = await scene.account("list", "watch") if fault == "forbidden" else None
    await scene.start(
        scene.cluster.write_kubeconfig(tmp_path / "k", server=proxy.url, token=token),
        markers=(QUIET,),
        labels=LabelSelector.parse("scene") if fault == "outside" else None,
    )
    await scene.merge()
    await scene.race(proxy)
    await scene.play(2)
    await scene.check()

    quiet = await scene.source(QUIET)
    [trouble] = quiet.troubles
    assert f"{scene.namespace}/marker" in trouble
    assert words in trouble
    assert trouble in caplog.text
    assert (quiet.state, quiet.proof) == ("live", "list")
    assert bool(patches(proxy)) == (fault == "forbidden")
    async with Api(f"http://{scene.muxd.daemon.http_address}") as shim:
        metrics = (await shim.request("GET", "/metrics")).splitlines()
    assert f'muxd_marker_failing{{resource="{QUIET}"}} 1.0' in metrics
    assert f'muxd_marker_failing{{resource="{BUSY}"}} 0.0' in metrics
