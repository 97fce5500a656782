"""Objects that come, change and go. No name returns, so whatever is kept by name would grow."""

import asyncio
import itertools
import random
from collections import Counter, deque
from typing import Any, NoReturn

from tests.harness.api import Api

BUSY, QUIET = "configmaps", "secrets"
ON_DEMAND = ("serviceaccounts", "leases.coordination.k8s.io", "limitranges", "events")
NAMESPACES = ("default", "kube-public")
TIERS = ("web", "db", "cache")

_POPULATIONS = {BUSY: 100, QUIET: 10} | dict.fromkeys(ON_DEMAND, 10)
_WRITES_PER_SECOND = 8


class Objects:
    def __init__(self, api: Api, done: Counter[str]) -> None:
        self._api = api
        self._done = done
        self._serial = itertools.count()
        self._living: dict[str, deque[tuple[str, str]]] = {r: deque() for r in _POPULATIONS}

    async def populate(self) -> None:
        for resource, count in _POPULATIONS.items():
            for _ in range(count):
                await self._create(resource)

    async def churn(self) -> NoReturn:
        while True:
            await asyncio.sleep(random.expovariate(_WRITES_PER_SECOND))
            [resource] = random.choices(list(_POPULATIONS), list(_POPULATIONS.values()))
            # Shielded, so that stopping never leaves a write half recorded.
            await asyncio.shield(self._write(resource))
            self._done["writes"] += 1

    async def _write(self, resource: str) -> None:
        living = self._living[resource]
        if random.random() < 0.5:
            name, namespace = random.choice(living)
            metadata = {"labels": _labels(), "annotations": {"n": str(next(self._serial))}}
            await self._api.patch(resource, name, {"metadata": metadata}, namespace)
        elif len(living) > _POPULATIONS[resource]:
            await self._api.delete(resource, *living.popleft())
        else:
            await self._create(resource)

    async def _create(self, resource: str) -> None:
        name, namespace = f"n{next(self._serial)}", random.choice(NAMESPACES)
        body: dict[str, Any] = {"metadata": {"name": name, "labels": _labels()}}
        if resource == BUSY:
            body["data"] = {"payload": "x" * random.randrange(8192)}
        elif resource == "events":
            body["involvedObject"] = {"kind": "Pod", "namespace": namespace, "name": name}
        await self._api.create(resource, body, namespace=namespace)
        self._living[resource].append((name, namespace))


def _labels() -> dict[str, str]:
    return {"tier": random.choice(TIERS), "app": str(random.randrange(10))}
