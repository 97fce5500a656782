"""Whether a view keeps up when each write changes all its outputs, and whom it holds up."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.case import Case, Figures, Row, Run
from benchmarks.rig import bystander, load, objects, stage
from benchmarks.rig.cluster import in_parallel
from benchmarks.rig.daemon import Daemon, serving
from benchmarks.rig.endpoint import Resource
from benchmarks.rig.objects import WIDGETS
from benchmarks.rig.worker import built, fail, working
from muxd_client.views import Lookup, Manifest, Related, ViewDefinition

_SECONDS = 8
_MEMBERS = "members.bench.example"
_NOTES = Resource("notes.bench.example", "/apis/bench.example/v1/notes")


def _output(name: str, changing: Manifest) -> Manifest:
    return {"metadata": {"name": name}, "status": changing["metadata"].get("annotations", {})}


def _copy(primary: Manifest, related: Related) -> Iterator[Manifest]:
    yield _output(primary["metadata"]["name"], primary)


def _the_widget(member: Manifest) -> Iterator[Lookup]:
    yield Lookup(WIDGETS.name, namespace="default", name=objects.name_of(0))


def _join(member: Manifest, related: Related) -> Iterator[Manifest]:
    [widget] = related.of(WIDGETS.name)
    yield _output(member["metadata"]["name"], widget)


def _expand(widget: Manifest, related: Related) -> Iterator[Manifest]:
    return (_output(f"n{i}", widget) for i in range(widget["spec"]["outputs"]))


_SMALL = ViewDefinition(
    group="views.bench.example",
    version="v1",
    plural="copies",
    kind="Copy",
    code_version="1",
    primary=_NOTES.name,
    build=_copy,
    on_error=fail,
)
_SHAPES = {
    "by a join": replace(
        _SMALL,
        plural="joins",
        kind="Join",
        primary=_MEMBERS,
        inputs=[WIDGETS.name],
        related=_the_widget,
        build=_join,
    ),
    "from one primary": replace(
        _SMALL, plural="parts", kind="Part", primary=WIDGETS.name, build=_expand
    ),
}


async def measure(run: Run, *, outputs: int = 5000, ledger: bool = False) -> AsyncIterator[Figures]:
    """Both shapes depend on one Widget, which is what changes."""
    async with stage.real(WIDGETS, count=1) as cluster:
        api, aids = cluster.api, {"etcdServers": cluster.etcd_url} if ledger else {}
        await api.apply(WIDGETS.name, objects.name_of(0), spec={"outputs": outputs})
        await api.install_crd(_NOTES.name, "Note")
        await api.apply(_NOTES.name, bystander.NAME)
        await api.install_crd(_MEMBERS, "Member")
        members = ({"metadata": {"name": f"n{i}"}} for i in range(outputs))
        await in_parallel(api.create(_MEMBERS, member) for member in members)
        for _ in range(run.repeats):
            figures: dict[str, float] = {}
            for shape, view in _SHAPES.items():
                async with serving(run, cluster.kubeconfig, tls=False, token="", **aids) as muxd:
                    with working(muxd, [view]), working(muxd, [_SMALL]):
                        await built(muxd, view, _SMALL)
                        figures |= await _rebuild(muxd, cluster, shape, outputs)
            yield figures | {bystander.WAIT: max(figures[_wait(shape)] for shape in _SHAPES)}


async def _rebuild(muxd: Daemon, cluster: stage.Stage, shape: str, outputs: int) -> Figures:
    async with (
        load.viewing(muxd.grpc, cluster, _SHAPES[shape].name, outputs) as crowd,
        bystander.standing(muxd.http, cluster, rate=bystander.LIGHT) as waits,
        bystander.standing(
            muxd.grpc, cluster, rate=bystander.LIGHT, foreign=False, own=_NOTES, view=_SMALL.name
        ) as small,
    ):
        done = await crowd.round(1, _SECONDS, patience=150)
    return {
        f"longest lag {shape}, ms": 1000 * done.report.require_whole().max,
        f"small view's longest lag {shape}, ms": 1000 * small.longest,
        f"muxd CPU per output {shape}, µs": 1e6 * done.server.cpu / done.events / outputs,
        _wait(shape): 1000 * waits.longest,
    }


def _wait(shape: str) -> str:
    return f"bystander's longest wait {shape}, ms"


CASE = Case(
    name="view-rebuild",
    about="A write that changes 5,000 outputs of a view, once a second, beside a small view",
    measure=measure,
    rows=[
        *(
            Row(
                ours=f"longest lag {shape}, ms",
                price=(f"small view's longest lag {shape}, ms",),
                at_most=1000,
                always=True,
            )
            for shape in _SHAPES
        ),
        bystander.row(peer=False),
    ],
)
# Without it, each write first waits for a list to prove that the 5,000 primaries are unchanged.
WITH_LEDGER = replace(
    CASE,
    name="view-rebuild-ledger",
    about="The same, with the ledger from etcd",
    measure=partial(measure, ledger=True),
)
