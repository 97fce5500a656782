"""What a seed stands for. Every choice is made beforehand, so that actions can be left out."""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

from muxd.api.request import AtLeast, Fresh, Start
from muxd.core.budget import Costs
from tests.simulation import etcd
from tests.simulation.history import AGGREGATED, CUSTOM, EVENTS, POLLED, store_of
from tests.simulation.wants import Selection, Wants

NAMESPACES = ("a", "a-b")
_KEYS = [f"{namespace}/{name}" for namespace in NAMESPACES for name in "xy"]
_MANY = (*NAMESPACES, *"cdefgh")
_CLIENTS = 3
_MIXES = [
    ("pods", "secrets"),
    ("pods", "secrets"),
    ("pods", CUSTOM),
    (EVENTS, "pods"),
    (EVENTS, "secrets", CUSTOM),
    (AGGREGATED, "pods"),
    (AGGREGATED,),
    (POLLED, CUSTOM),
]
# By action, how often. Each run skips some and overdoes others: an even mix hides rare orders.
_STEADY = {"write": 12, "move": 2}
_VARIED = {"flicker": 2, "foreign": 4, "progress": 0.7, "read": 1, "mix": 0.3}
FAULTS = {
    "lag": 2,
    "slow": 1,
    "end": 2.5,
    "refuse": 0.7,
    "drop": 2,
    "deafen": 0.7,
    "compact": 0.4,
    "outage": 0.3,
    "uninstall": 0.15,
    "restart": 0.6,
    "restore": 0.25,
    "replace": 0.15,
    "step_back": 0.4,
    "disturb_ledger": 1,
    "fill_disk": 0.3,
}
_SCENES = {"hide": 1.2, "straggle": 0.1, "failover": 0.4, "reboot": 0.4, "rewind": 0.1}


class Action(NamedTuple):
    """A method of `World`, and how long to wait after it."""

    name: str
    arguments: tuple
    pause: float = 0

    def __str__(self) -> str:
        return f"{self.name}{self.arguments}" + (f", {self.pause:g} s" if self.pause else "")


@dataclass(frozen=True)
class Setting:
    resources: tuple[str, ...]
    lists: bool  # Whether they may be proofs.
    bookmarks: bool
    watch_list: str
    shows_uid: bool
    shows_definitions: bool
    cache_outlives_etcd: bool
    sparse: bool
    slow_cpu: bool
    padding: int
    history: int  # In changes.
    linger: float
    max_stale: float
    idle_limit: float
    costs: Costs
    namespaces: tuple[str, ...]
    stores: tuple[bool, ...]  # These four are by replica.
    ledgers: tuple[str, ...]
    marked: tuple[tuple[str, ...], ...]
    narrowed: tuple[tuple[str, ...], ...]  # What it watches namespace by namespace.
    clients: tuple[tuple[Wants, Start], ...]


class Script(NamedTuple):
    seed: int
    setting: Setting
    actions: list[Action]


def write_script(seed: int) -> Script:
    rng = random.Random(seed)
    setting = _setting(rng)
    author = _Author(rng, setting)
    actions = [author.write()._replace(pause=0) for _ in range(rng.randrange(6))]
    actions.append(Action("begin", (), rng.choice([0, 1])))
    # With chances of its own, so that the rest of a seed's script does not depend on it.
    reader = _Author(reader_rng := random.Random(f"{seed} reads"), setting)
    for _ in range(2):
        began = len(actions)
        varied = {k: w * rng.choice([0, 1, 1, 3]) for k, w in (_VARIED | FAULTS | _SCENES).items()}
        weights = _STEADY | varied
        for name in rng.choices(list(weights), list(weights.values()), k=35):
            actions += author.actions(name)
        if seed % 6 == 5:
            for _ in range(4):
                at = reader_rng.randint(began, len(actions))
                actions[at:at] = reader.look_up()
        actions.append(Action("calm", ()))
    return Script(seed, setting, actions)


def _setting(rng: random.Random) -> Setting:
    resources, lists = rng.choice(_MIXES), rng.random() < 0.7
    narrow = [resource for resource in resources if rng.random() < 0.3]
    namespaces = _MANY if rng.random() < 0.1 else NAMESPACES
    wants = [_wants(rng, resources, narrow, namespaces, lists=lists) for _ in range(2)]
    ledgers = rng.choice([[""], [""], [""], ["sound"], ["", "sound", *etcd.KINDS]])
    marked = [r for r in resources if r != POLLED] * (rng.random() < 0.25)
    starts = [AtLeast(), AtLeast(), AtLeast(), AtLeast(4), AtLeast(10**12), Fresh()]
    return Setting(
        resources=resources,
        lists=lists,
        bookmarks=not lists or rng.random() < 0.8,
        watch_list=rng.choice(["works"] * 5 + ["refused"] * 4 + ["endless"]),
        shows_uid=rng.random() < 0.85,
        shows_definitions=rng.random() < 0.6,
        cache_outlives_etcd=rng.random() < 0.5,
        sparse=rng.random() < 0.25,
        slow_cpu=rng.random() < 0.1,
        padding=400_000 if rng.random() < 0.04 else 0,  # Three of these fill a batch.
        history=rng.choice([3, 12, 1000, 1000]),
        linger=rng.choice([300, 300, 1]),
        max_stale=rng.choice([3600, 3600, 5]),
        idle_limit=rng.choice([math.inf] * 9 + [11]),
        # Among so few objects, only these make a part worth a list, or a list too dear.
        costs=rng.choice([Costs(), Costs(request=1), Costs(request=1, per_object=0.5)]),
        namespaces=namespaces,
        stores=(rng.random() < 0.5, rng.random() < 0.3),
        ledgers=tuple(rng.choices(ledgers, k=2)),
        marked=tuple(tuple(r for r in marked if rng.random() < 0.8) for _ in range(2)),
        narrowed=tuple(tuple(r for r in narrow if rng.random() < 0.7) for _ in range(2)),
        clients=tuple(
            (w, rng.choice(starts) if w.ordered else AtLeast()) for w in (*wants, wants[0])
        ),
    )


def _wants(rng: random.Random, resources, narrow: list[str], namespaces, *, lists: bool) -> Wants:
    chosen = [r for r in resources if rng.random() < 0.85] or resources
    selections = []
    for resource in chosen:
        scopes = [namespaces, namespaces, ["a"], ["a-b"]] + [[""]] * 4 * (resource not in narrow)
        tier, name = rng.choice([("", "")] * 4 + [("web", "")] * 2 + [("", "x")])
        selections += [Selection(resource, scope, tier, name) for scope in rng.choice(scopes)]
    # Only lists can order Events, and nothing can order what is polled.
    possible = len(set(map(store_of, chosen))) == 1 and POLLED not in chosen
    ordered = possible and (lists or EVENTS not in chosen) and rng.random() < 0.85
    return Wants(tuple(sorted(selections, key=lambda s: (s.resource, f"{s.namespace}/"))), ordered)


class _Author:
    def __init__(self, rng: random.Random, setting: Setting) -> None:
        self._rng, self._setting = rng, setting

    def actions(self, name: str) -> list[Action]:
        if name in _SCENES:
            return getattr(self, name)()
        if name == "write":
            return [self.write()]
        rng = self._rng
        replica, client, resource = rng.randrange(2), rng.randrange(_CLIENTS), self._resource()
        seconds = rng.choice([0.3, 1, 1, 3, 12])
        arguments = {
            "flicker": (resource, f"{rng.choice(NAMESPACES)}/brief"),
            "foreign": (rng.choice([1, 1, 5]),),
            "move": (client, replica, rng.choice([0, 0, 0, seconds])),
            "progress": (client,),
            "read": (client, replica),
            "mix": (replica,),
            "lag": (replica, resource, seconds),
            "slow": (replica, resource, seconds),
            "end": (
                replica,
                resource,
                rng.choice(["cut"] * 4 + ["close", "410", "garbage", "silence"]),
            ),
            "refuse": (replica, resource, rng.choice([403, 429, 500, 503]), seconds),
            "drop": (client, rng.randrange(4)),
            "deafen": (client, seconds),
            "compact": (resource, rng.randrange(3)),
            "outage": (seconds, rng.random() < 0.5),
            "uninstall": (seconds,),
            "restart": (replica, rng.random() < 0.5, rng.choice([0, 0, 1, 6])),
            "fill_disk": (replica, seconds),
            "restore": (rng.randint(1, 12), rng.random() < 0.3, rng.choice([0, 0, 20])),
            "step_back": (),
            "disturb_ledger": (replica, rng.choice(["cut", "lag", "lag", "down"]), seconds),
            "replace": (rng.choice([0, 0, 60]),),
        }[name]
        return [Action(name, arguments, self._pause())]

    def write(self) -> Action:
        rng, resource = self._rng, self._resource()
        if rng.random() < 0.3:
            count = rng.randint(1, 4) if resource in (EVENTS, AGGREGATED) else 1
            return Action("delete", (resource, *rng.sample(_KEYS, count)), self._pause())
        keys = rng.sample(_KEYS, rng.randint(1, 3) if resource == AGGREGATED else 1)
        return Action("put", (resource, rng.choice(["web", "db"]), *keys), self._pause())

    def hide(self) -> list[Action]:
        """Aim for the blind spot, which chance seldom finds: a life that one replica overlooks."""
        rng = self._rng
        blind, client, other = rng.randrange(2), *rng.sample(range(_CLIENTS), 2)
        resource, namespace, *_ = rng.choice(self._setting.clients[client][0].selections)
        key = f"{namespace or 'a'}/{rng.choice(['hidden', 'hidden', 'x'])}"
        life = Action("flicker", (resource, key), rng.choice([0, 0.5]))
        proof = [Action("progress", (other,), 2)]
        if rng.random() < 0.3:  # Its places pass the life, and it is told nothing.
            proof = [Action("read", (other, blind), 0.4), Action("move", (other, blind, 0), 2)]
        return [
            Action("move", (client, rng.choice([blind, 1 - blind, 1 - blind]), 0)),
            Action("move", (other, blind, 0), 0.5),
            Action("lag", (blind, resource, 4)),
            life,
            Action("move", (client, blind, 1.5))._replace(pause=0)
            if rng.random() < 0.6
            else self.write(),
            life._replace(pause=0),
            Action("foreign", (1,)),
            *(self.write()._replace(pause=0) for _ in range(rng.randrange(3))),
            *proof,
            *self.actions(rng.choice(["end", "write"])),
            *[Action("restart", (blind, False, 0))] * (rng.random() < 0.3),
        ]

    def look_up(self) -> list[Action]:
        """Reads by label, and of the past, while a watch lags and objects change their labels."""
        rng, tiers = self._rng, ["web", "db"]
        replica = rng.randrange(2)
        resource = rng.choice([r for r in self._setting.resources if r != POLLED])

        def put(name: str) -> Action:
            return Action("put", (resource, rng.choice(tiers), f"a/{name}"))

        def read(name: str, *arguments: int) -> Action:
            selection = Selection(resource, "a", rng.choice(tiers))
            return Action(name, (replica, selection, *arguments), rng.choice([0, 0.2]))

        return [
            *map(put, "xyz"),
            read("look")._replace(pause=0.5),
            Action("lag", (replica, resource, rng.choice([0, 0.3, 1, 3]))),
            *map(put, rng.choices("xyz", k=rng.randint(1, 3))),
            Action("foreign", (1,)),
            *(read("look") for _ in range(3)),
            read("recall", rng.choice([0, 2, 5, 20])),
            read("ask_what_changed", rng.choice([1, 2, 5, 20])),
        ]

    def failover(self) -> list[Action]:
        """Writes go on while the API server restarts, and a cursor is given among them."""
        rng = self._rng
        behind, client = rng.randrange(2), rng.randrange(_CLIENTS)
        resource, namespace, *_ = rng.choice(self._setting.clients[client][0].selections)
        life = Action("flicker", (resource, f"{namespace or 'a'}/brief"), 0.3)
        return [
            Action("move", (client, 1 - behind, 0), 0.5),
            Action("lag", (behind, resource, 3)),
            rng.choice([life, self.write()]),
            Action("move", (client, behind, rng.choice([0, 5]))),
            *[life] * rng.randrange(2),
            Action("foreign", (1,)),
            Action("outage", (1, True), rng.choice([0, 3])),
        ]

    def reboot(self) -> list[Action]:
        """A replica starts while the API server is away, and much may happen before it is back."""
        rng = self._rng
        return [
            Action("outage", (3, rng.random() < 0.3)),
            *self.actions("restart"),
            *(self.write()._replace(pause=0) for _ in range(rng.randrange(3))),
            *self.actions(rng.choice(["foreign", "foreign", "compact", "compact", "restore"])),
        ]

    def rewind(self) -> list[Action]:
        """A store from before a restore meets an API server that shows no sign of one."""
        replica, client = self._rng.randrange(2), self._rng.randrange(_CLIENTS)
        resource, namespace, *_ = self._setting.clients[client][0].selections[0]
        return [
            Action("move", (client, replica, 0), 1),
            Action("put", (resource, "web", f"{namespace or 'a'}/x"), 1),
            Action("fill_disk", (replica, 12)),
            Action("restore", (self._rng.randint(1, 4), False, 20), 3),
            Action("restart", (replica, False, 0)),
        ]

    def straggle(self) -> list[Action]:
        """A list whose answer outlives its cluster."""
        replica, resource = self._rng.randrange(2), self._resource()
        return [
            Action("slow", (replica, resource, 8)),
            Action("end", (replica, resource, "410"), 0.5),
            Action("replace", (self._rng.choice([0, 60]),), 9),
        ]

    def _resource(self) -> str:
        return self._rng.choice(self._setting.resources)

    def _pause(self) -> float:
        return self._rng.choice([0, 0, 0.005, 0.02, 0.1, 0.3, 1])
