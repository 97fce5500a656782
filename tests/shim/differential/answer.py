"""A response, reduced to what two correct servers must agree on."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from tests.harness.api import Object, revision_of

INITIAL_EVENTS_END = "k8s.io/initial-events-end"
CURRENT = "current"


@dataclass(frozen=True)
class Answer:
    status: int
    content_type: str
    retry_after: str | None
    gzipped: bool
    body: Any  # An object, a list of watch events, or bytes if it is not JSON.
    raw: bytes = field(compare=False, repr=False)
    served_from: str | None = field(compare=False)

    @property
    def names(self) -> list[str]:
        return [item["metadata"]["name"] for item in self.body["items"]]

    @property
    def token(self) -> str:
        return json.loads(self.raw)["metadata"].get("continue", "")


async def read(response: aiohttp.ClientResponse, settled: int) -> Answer:
    """Nothing that a test reads changes after `settled`, so later revisions all mean the same."""
    raw = await response.read()
    body: Any = raw
    if response.content_type == "application/json":
        body = _decode(raw, settled)
    return Answer(
        status=response.status,
        content_type=response.headers.get("Content-Type", ""),
        retry_after=response.headers.get("Retry-After"),
        gzipped=response.headers.get("Content-Encoding") == "gzip",
        body=body,
        raw=raw,
        served_from=response.headers.get("X-Muxd-Served-From"),
    )


def _decode(raw: bytes, settled: int) -> Any:
    if not raw or raw.startswith(b'{"type":'):
        events = [json.loads(line) for line in raw.splitlines()]
        return [e | {"object": _steady(e["object"], settled)} for e in events]
    return _steady(json.loads(raw), settled)


def _steady(obj: Object, settled: int) -> Object:
    """Take out the cluster's current revision, which moves between two requests."""
    metadata = obj.get("metadata", {})
    if "resourceVersion" in metadata and "name" not in metadata and revision_of(obj) >= settled:
        metadata["resourceVersion"] = CURRENT
    if text := metadata.get("continue"):
        token = json.loads(base64.urlsafe_b64decode(f"{text}=="))
        # kube-apiserver writes the slash when it pages from its cache, and not from etcd.
        start = token["start"].removeprefix("/")
        metadata["continue"] = token | {"start": start, "rv": min(token["rv"], settled)}
    if obj.get("kind") == "Status":
        obj["message"] = obj["message"].partition("current: ")[0]
    return obj
