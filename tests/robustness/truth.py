"""What really happened: etcd's history, read from etcd, and the view recomputed from it."""

import asyncio
import contextlib
import json
from base64 import b64decode
from collections import defaultdict
from typing import Any

import aiohttp

from tests.harness.api import Object, lines
from tests.harness.etcd import Etcd
from tests.harness.wait import until
from tests.robustness import view
from tests.robustness.evidence import ORDINALS, VIEW, VIEW_INPUTS, WIDGETS, Change, State

_PREFIXES = {
    "/registry/configmaps/": "configmaps",
    "/registry/secrets/": "secrets",
    "/registry/events/": "events",
    "/registry/robustness.example/widgets/": WIDGETS,
}
_EVERY_KEY = {"key": "AA==", "range_end": "AA=="}


class Truth:
    """kube-apiserver must store JSON, and nothing may be compacted before `catch_up`."""

    def __init__(self, etcd: Etcd) -> None:
        self.changes: list[Change] = []
        self.revision = 1  # That of an empty etcd.
        self._etcd = etcd
        self._states: dict[tuple[str, str], State] = {}
        self._objects: dict[tuple[str, str], dict[str, Object]] = defaultdict(dict)
        self._outputs: dict[str, dict[str, State]] = defaultdict(dict)  # By namespace.

    async def follow(self) -> None:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=None)) as session:
            while True:
                with contextlib.suppress(aiohttp.ClientError):  # etcd is among the victims.
                    await self._watch(session)
                await asyncio.sleep(0.1)

    async def catch_up(self) -> int:
        current = await asyncio.to_thread(self._etcd.revision)
        await until(lambda: self.revision >= current, 60, f"etcd's history through {current}")
        return current

    async def _watch(self, session: aiohttp.ClientSession) -> None:
        request = {"create_request": _EVERY_KEY | {"start_revision": self.revision + 1}}
        async with session.post(f"{self._etcd.url}/v3/watch", json=request) as response:
            async for line in lines(response.content):
                result = json.loads(line).get("result", {})
                if result.get("canceled"):
                    raise RuntimeError(f"etcd's history is lost after {self.revision}: {result}")
                for event in result.get("events", ()):
                    self._take(event)

    def _take(self, event: dict[str, Any]) -> None:
        revision, path = int(event["kv"]["mod_revision"]), b64decode(event["kv"]["key"]).decode()
        # Every revision writes some key, so the history vouches for its own completeness.
        if revision not in (self.revision, self.revision + 1):
            raise RuntimeError(f"etcd's history jumps from {self.revision} to {revision}")
        self.revision = revision
        for prefix, resource in _PREFIXES.items():
            if path.startswith(prefix):
                deleted = event.get("type") == "DELETE"
                obj = None if deleted else json.loads(b64decode(event["kv"]["value"]))
                self._write(resource, path.removeprefix(prefix), obj)

    def _write(self, resource: str, key: str, obj: Object | None) -> None:
        namespace = key.partition("/")[0]
        before, after = self._states.pop((resource, key), None), None
        if obj:
            after = self._states[resource, key] = State.of(obj, self.revision)
            self._objects[resource, namespace][key] = obj
        else:
            del self._objects[resource, namespace][key]
        self.changes.append(Change(self.revision, resource, key, before, after))
        if resource in VIEW_INPUTS:
            self._recompute(namespace)

    def _recompute(self, namespace: str) -> None:
        """Build the whole namespace again: muxd's index of lookups is among the suspects."""
        primaries, secrets, widgets = (self._objects[r, namespace].values() for r in VIEW_INPUTS)
        built = {}
        for primary in primaries:
            team = [s for s in secrets if view.team_of(s) == view.team_of(primary)]
            for output in view.outputs(primary, team, widgets):
                built[f"{namespace}/{output['metadata']['name']}"] = output
        held = self._outputs[namespace]
        changed = [
            key
            for key in sorted(held.keys() | built.keys())
            if key not in held
            or key not in built
            or State.of(built[key], held[key].revision) != held[key]
        ]
        first = (self.revision + 1) * ORDINALS - len(changed)
        for revision, key in enumerate(changed, first):
            before = held.pop(key, None)
            if key in built:
                held[key] = State.of(built[key], revision)
            self.changes.append(Change(revision, VIEW, key, before, held.get(key)))
