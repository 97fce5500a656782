"""A view whose ConfigMaps say what to look up, what to output and how to fail."""

import contextlib
from dataclasses import replace

from muxd_client import Selection
from muxd_client.views import AsyncWorker, Lookup, Output, ViewDefinition
from tests.harness.wait import until

SPAN = 10**8
NANOSECONDS = 1_700_000_000_000_000_000  # A revision, on some of GKE's clusters.


def leap(sim, revision):
    sim.cluster.table("configmaps").domain.revision = revision


def related(primary):
    data = primary.get("data", {})
    where = {key: data.get(key, "") for key in ("namespace", "name", "labels")}
    yield Lookup(data.get("input", "secrets"), **where)


def build(primary, related):
    data, secrets = primary.get("data", {}), related[0]
    if "fail" in data:
        raise RuntimeError(data["fail"])
    status = {"found": [s["metadata"]["name"] for s in secrets], "absent": sorted(related.absent)}
    for name in data.get("outputs", primary["metadata"]["name"]).split(","):
        audience = [s["user"] for s in secrets if "user" in s]
        yield Output({"metadata": {"name": name}, "status": status}, audience)


APPS = ViewDefinition(
    group="test.example",
    version="v1",
    plural="apps",
    kind="App",
    code_version="1",
    primary=Selection("configmaps", label_selector="!hidden"),
    inputs=["secrets"],
    related=related,
    build=build,
    on_error=lambda primary, _: [{"metadata": {"name": primary["metadata"]["name"]}, "status": {}}],
)


@contextlib.asynccontextmanager
async def working(muxd, **changes):
    """Enters once the view is registered, which need not mean built."""
    view = replace(APPS, **changes)

    async def registered():
        return view.name in (known.name for known in (await muxd.client.status()).views)

    async with AsyncWorker(str(muxd.daemon.grpc_address), view).running():
        await until(registered)
        yield
