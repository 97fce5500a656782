"""Writes the fixture of the present format. Run it once for each: the old ones never change.

python -m tests.store.make_fixture
"""

import asyncio
import json
import tempfile
import time
from pathlib import Path

from muxd.api.selectors import LabelSelector
from muxd.auth.standing import Standing, User
from muxd.config import SourceConfig
from muxd.sim import ResourceType, Simulator
from muxd.store.database import VERSION
from tests.harness.api import Api
from tests.harness.daemon import running
from tests.harness.wait import until

FORMATS = Path(__file__).with_name("formats")
GAUGES = ResourceType("gauges", "Gauge", group="b.test", resource_versions="none", watchable=False)
WEB = SourceConfig(resource="pods", namespaces=("shop",), labels=LabelSelector.parse("tier=web"))
SETTINGS = {"sources": (WEB,), "state_secrets": True}


async def main():
    directory = FORMATS / str(VERSION)
    directory.mkdir()
    async with Simulator() as sim:
        cluster = sim.cluster
        cluster.install(GAUGES)
        cluster.apply("gauges", "polled", value=1)
        cluster.apply("pods", "web", "shop", {"tier": "web"}, spec={"nodeName": "node-1"})
        cluster.apply("configmaps", "deleted")
        with tempfile.TemporaryDirectory() as scratch:
            kubeconfig = sim.write_kubeconfig(Path(scratch, "kubeconfig"))
            async with running(kubeconfig, state_dir=directory, **SETTINGS) as muxd:
                await muxd.subscribe("gauges").synced()
                cursor = await (await muxd.subscribe("configmaps", "secrets").synced()).close()
                merged = await muxd.subscribe("configmaps", "secrets").synced()
                cluster.apply("secrets", "secret", data={"key": "w6k="})
                cluster.delete("configmaps", "deleted")
                await merged.reached(cluster.apply("configmaps", "kept", data={"text": "é"}))

                nodes = await muxd.subscribe("nodes").synced()
                before_gap = nodes.watch.cursor
                sim.faults.hold("nodes")
                cluster.apply("nodes", "in-the-gap")
                cluster.compact("nodes")
                sim.faults.cut("nodes")
                sim.faults.release("nodes")
                await nodes.synced(2)

                facts = muxd.daemon.hub.facts
                Standing(facts, 3600).confirm("a decision", User("alice", groups=("staff",)))
                async with Api(f"http://{muxd.daemon.http_address}") as shim:
                    await shim.request("GET", "/api/v1")
                await until(lambda: facts.of("discovery"))
    notes = {"time": round(time.time()), "cursor": cursor, "beforeGap": before_gap}
    (directory / "notes.json").write_text(json.dumps(notes, indent=2) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
