"""Who watches what."""

from collections.abc import Sequence

from tests.robustness.evidence import REPLICAS, RESOURCES, VIEW, VIEW_INPUTS, WIDGETS, Mode
from tests.robustness.evidence import Subscription as S
from tests.robustness.http_client import HttpRecorder
from tests.robustness.recorder import Recorder
from tests.robustness.replica import Replica
from tests.robustness.sdk_clients import GoRecorder, PythonRecorder
from tests.robustness.workload import NAMESPACES, TEAMS

_RECORDERS = {"python": PythonRecorder, "go": GoRecorder}


def subscriptions(mode: Mode) -> list[S]:
    a, b = ((name,) for name in REPLICAS)
    shop, red = NAMESPACES[0], {"team": TEAMS[0]}
    # Events get no bookmarks, so it takes another proof to order them with others.
    orderable = VIEW_INPUTS if mode == "stream" else RESOURCES
    return [
        # These stay put, so a round ends only once every source on each replica has recovered.
        S("python", RESOURCES, a, ordered=False),
        S("go", RESOURCES, b, ordered=False),
        S("go", (VIEW,), a),
        S("python", (VIEW,), b, labels=red),
        S("go", VIEW_INPUTS, a, namespace=shop),
        S("python", VIEW_INPUTS, b),
        # These resume all the time.
        S("python", orderable),
        S("python", VIEW_INPUTS, labels=red),
        S("python", RESOURCES, ordered=False, namespace=shop),
        S("python", (VIEW,)),
        S("go", VIEW_INPUTS),
        S("go", orderable, namespace=shop, labels=red),
        # None watches Events: a plain revision cannot resume inside a shared one.
        S("http", ("configmaps",)),
        S("http", (WIDGETS,)),
        S("http", (VIEW,), namespace=shop),
        S("http-watch-list", ("secrets",), labels=red),
    ]


def recorders(mode: Mode, replicas: Sequence[Replica], seed: int) -> list[Recorder]:
    return [
        _RECORDERS.get(wanted.client, HttpRecorder)(wanted, replicas, seed)
        for wanted in subscriptions(mode)
    ]
