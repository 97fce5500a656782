"""Fresh reads that trail for a moment, as those of several kine servers on one database can."""

import asyncio
import math

from muxd.api.resource import Resource, Scope
from muxd.doctor import Finding
from muxd.doctor.domains import Member, number_domains
from muxd.kube.client import Client
from muxd.kube.collection import Collection
from muxd.kube.credentials import Credentials
from tests.harness.wait import until
from tests.realities.scene import BUSY, QUIET


async def test_a_short_step_back_resets_nobody(scene, proxy):
    await scene.start(proxy.kubeconfig)
    await scene.merge()
    old = await scene.api.revision()
    await scene.play(1)
    step = proxy.step_back(QUIET, old, seconds=0.8)
    await scene.write(BUSY)
    await until(lambda: step.reads)
    listed = await scene.muxd.client.list(*scene.select(QUIET))
    assert len(listed.objects) == 1
    await scene.play(1)
    await asyncio.sleep(1.6)  # Until muxd has made up its mind.
    await scene.check()


async def test_a_short_step_back_does_not_part_two_sources(scene, proxy):
    await scene.start(proxy.kubeconfig)
    step = proxy.step_back(QUIET, await scene.write(BUSY), seconds=0.8)
    await scene.write_foreign()
    await scene.merge()
    assert step.reads
    await scene.play(1)
    await scene.check()


async def test_nor_does_it_in_the_doctors_eyes(scene, proxy):
    async with Client(await Credentials.load(proxy.kubeconfig, ""), user_agent="test") as client:
        resources = [Resource(group="", version="v1", plural=name) for name in (BUSY, QUIET)]
        members = [
            Member(Finding(source=r.name), Collection(client, r, Scope()), False) for r in resources
        ]
        step = proxy.step_back(QUIET, await scene.api.revision() - 1, seconds=0.8)
        await number_domains(members)
    assert step.reads
    assert [member.finding.domain for member in members] == [1, 1]


async def test_a_lasting_step_back_is_a_restore(scene, proxy):
    await scene.start(proxy.kubeconfig)
    await scene.merge()
    old = await scene.api.revision()
    await scene.play(1)
    proxy.step_back(QUIET, old, seconds=math.inf)
    await scene.write(BUSY)
    everyone = [scene.merged, *scene.bystanders.values()]
    await until(lambda: all(subscriber.resets for subscriber in everyone))
    assert {subscriber.resets[0] for subscriber in everyone} == {"restored"}
