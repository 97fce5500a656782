"""The view under test, and its worker: `python -m tests.robustness.view ADDRESS BUILDS`."""

import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from unittest import mock

from muxd_client.v1.muxd_pb2 import DeriveResponse
from muxd_client.views import Lookup, ViewDefinition, Worker
from tests.harness.api import Object
from tests.robustness.evidence import VIEW, WIDGETS

_PLURAL, _, _GROUP = VIEW.partition(".")


def team_of(obj: Object) -> str:
    return str(obj["metadata"].get("labels", {}).get("team", "none"))


def outputs(primary: Object, secrets: Iterable[Object], widgets: Iterable[Object]) -> list[Object]:
    """Two for each ConfigMap, so that one revision changes several."""
    metadata = primary["metadata"]
    status = {"own": _values([primary]), "secrets": _values(secrets), "widgets": _values(widgets)}
    return [
        {
            "apiVersion": f"{_GROUP}/v1",
            "kind": "App",
            "metadata": {
                "namespace": metadata["namespace"],
                "name": f"{metadata['name']}-{part}",
                "uid": f"{metadata['uid']}-{part}",
                "creationTimestamp": metadata["creationTimestamp"],
                "labels": {"team": team_of(primary)},
            },
            "status": status,
        }
        for part in ("back", "front")
    ]


def _values(objects: Iterable[Object]) -> dict[str, str]:
    metadata = (obj["metadata"] for obj in objects)
    return {m["name"]: m.get("annotations", {}).get("value", "") for m in metadata}


def _related(primary: Object) -> Iterator[Lookup]:
    namespace = primary["metadata"]["namespace"]
    yield Lookup("secrets", namespace=namespace, labels={"team": team_of(primary)})
    yield Lookup(WIDGETS, namespace=namespace)


APPS = ViewDefinition(
    group=_GROUP,
    version="v1",
    plural=_PLURAL,
    kind="App",
    code_version="1",
    primary="configmaps",
    inputs=["secrets", WIDGETS],
    related=_related,
    build=lambda primary, related: outputs(primary, related[0], related[1]),
    on_error=lambda primary, error: [],
)


def _work(address: str, builds: Path) -> None:
    """Note each build in a file. Only the worker is told of one, so this taps its stream."""
    decode = DeriveResponse.FromString

    def tapped(data: bytes) -> DeriveResponse:
        response = decode(data)
        if response.HasField("built"):
            with builds.open("a") as file:
                file.write(f"{time.monotonic()} {response.built.revision}\n")
        return response

    with mock.patch.object(DeriveResponse, "FromString", tapped):
        Worker(address, APPS).run()


if __name__ == "__main__":
    _work(sys.argv[1], Path(sys.argv[2]))
