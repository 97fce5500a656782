"""One run: a seed chooses the setting and the faults, then the faults stop and all must be well."""

import random
from collections import Counter
from itertools import accumulate

from tests.core.model.checker import Broken
from tests.core.model.client import Client
from tests.core.model.cluster import AGGREGATED, EVENTS, Cluster, storage_of
from tests.core.model.replica import Replica
from tests.core.model.subscription import Selection, Subscription
from tests.core.model.watch import Watch

STEPS = 250
NAMESPACES = ("a", "a-b")
KEYS = [f"{namespace}/{name}" for namespace in NAMESPACES for name in "xy"]
SETTINGS = [
    ("pods", "secrets"),
    ("pods", "secrets"),
    (EVENTS, "pods"),
    (EVENTS, "pods", "secrets"),
    (AGGREGATED, EVENTS, "pods"),
    (AGGREGATED,),
]
# Three of these fill a batch. Every record refers to the same bytes.
LARGE_BODY = bytes(400_000)


def run(seed: int, *, lists: bool) -> Counter[str]:
    """Returns how often each case came up. A failure carries its seed and the end of its story."""
    world = World(seed, lists)
    try:
        world.misbehave()
        world.settle()
    except Exception as error:
        error.add_note(f"seed {seed}, lists={lists}, after:")
        error.add_note("\n".join(f"  {line}" for line in world.cluster.story[-40:]))
        raise
    return world.cluster.reached


class World:
    def __init__(self, seed: int, lists: bool) -> None:
        self.random = rng = random.Random(seed)
        self.lists = lists
        self.resources = rng.choice(SETTINGS)
        body = rng.choice([b"", LARGE_BODY])
        self.cluster = Cluster(body)
        self.budget = rng.choice([3, 12, 1000, 1000]) * (2 * len(body) + 512)
        self.narrowed = [resource for resource in self.resources if rng.random() < 0.4]
        for _ in range(rng.randrange(6)):
            self.write()
        self.replicas = [self._replica(name) for name in "AB"]
        subscriptions = [self._subscription() for _ in range(2)]
        self.clients = [self._client(f"client {i}", subscriptions[i % 2]) for i in range(3)]

    def misbehave(self) -> None:
        # Each run goes without some faults and overdoes others. An even mix hides rare orders.
        steady = {self.write: 10, self.read: 30, self.meet: 14, self.answer: 10, self.connect: 6}
        varied = {
            self.deliver: 12,
            self.round: 6,
            self.recover: 4,
            self.flicker: 2,
            self.hide: 1,
            self.unwatched_write: 1.5,
            self.disconnect: 2,
            self.bookmark: 1.5,
            self.prove: 2,
            self.tick: 2,
            self.progress: 0.7,
            self.cut: 2,
            self.compact: 0.4,
            self.relist: 0.1,
            self.forbid: 0.15,
            self.restart: 0.15,
        }
        weights = steady | {act: w * self.random.choice([0, 1, 1, 3]) for act, w in varied.items()}
        weights[self.deliver] += 4
        weights[self.recover] += 1
        totals = list(accumulate(weights.values()))
        for act in self.random.choices(list(weights), cum_weights=totals, k=STEPS):
            act()

    def settle(self) -> None:
        """No more faults, and no favours: no timer, and no proof that a reader did not ask for."""
        self.cluster.note("faults stop")
        for client in self.clients:
            if not client.stream:
                client.connect(self.random.choice(self.replicas))
        for _ in range(20):
            for replica in self.replicas:
                self._serve(replica)
            for client in self.clients:
                self._drain(client)
            if not any(map(self._busy, self.replicas)):
                break
        for client in self.clients:
            client.caught_up()

    def write(self) -> None:
        rng, resource = self.random, self.random.choice(self.resources)
        live = list(self.cluster.state(resource))
        if live and rng.random() < 0.35:
            count = rng.randint(1, len(live)) if resource in (EVENTS, AGGREGATED) else 1
            self.cluster.delete(resource, *rng.sample(live, count))
        else:
            keys = rng.sample(KEYS, rng.randint(1, 3) if resource == AGGREGATED else 1)
            self.cluster.put(resource, *keys, tier=rng.choice(["web", "db"]))

    def flicker(self) -> None:
        """Create or delete an object that never lives long."""
        resource = self.random.choice(self.resources)
        key = f"{self.random.choice(NAMESPACES)}/brief"
        if key in self.cluster.state(resource):
            self.cluster.delete(resource, key)
        else:
            self.cluster.put(resource, key, tier="web")

    def hide(self) -> None:
        """Aim for the blind spot, which chance seldom finds: a life that one replica overlooks."""
        rng, client = self.random, self.random.choice(self.clients)
        blind, sighted = rng.sample(self.replicas, 2)
        resource, namespace, *_ = rng.choice(client.subscription.selections)
        namespace = namespace or rng.choice(NAMESPACES)
        key, watch = f"{namespace}/hidden", blind.watch(resource, namespace)
        if rng.random() < 0.7:
            client.connect(sighted)
        watch.deliver()
        self.cluster.put(resource, key, tier="web")
        for _ in range(rng.randrange(3)):
            self.write()
        for _ in range(3):
            self._serve(sighted)
            self._drain(client)
        if key in self.cluster.state(resource):
            self.cluster.delete(resource, key)
        for _ in range(rng.randrange(3)):
            self.write()
        for other in blind.watches.values():
            if other is not watch:
                other.deliver()
        if self.lists:
            watch.compare()
        if rng.random() < 0.1:
            self.cluster.compact(resource, self.cluster.revision(resource))
        client.connect(rng.choice([blind, blind, sighted]))
        self._drain(client)
        for need in client.stream.needs:
            client.replica.meet(client.stream, need)

    def unwatched_write(self) -> None:
        self.cluster.put("leases", "a/x")

    def compact(self) -> None:
        resource = self.random.choice(self.resources)
        self.cluster.compact(resource, self.cluster.revision(resource) - self.random.randrange(3))

    def deliver(self) -> None:
        self._any_watch()[1].deliver(self.random.choice([1, 1, 2, None]))

    def round(self) -> None:
        self.random.choice(self.replicas).round()

    def bookmark(self) -> None:
        self._any_watch()[1].bookmark(lag=self.random.choice([0, 0, 2]))

    def cut(self) -> None:
        self._any_watch()[1].cut()

    def prove(self) -> None:
        """Somebody else wants a list."""
        replica, watch = self._any_watch()
        if self.lists:
            replica.unanswered.append((watch, self.cluster.revision(watch.resource)))

    def answer(self) -> None:
        replica = self.random.choice(self.replicas)
        if replica.unanswered:
            replica.answer(self.random.randrange(len(replica.unanswered)))

    def relist(self) -> None:
        replica, watch = self._any_watch()
        replica.relist(watch, self._recent(watch.resource))

    def forbid(self) -> None:
        replica, watch = self._any_watch()
        replica.set_serving(watch, False)

    def recover(self) -> None:
        replica = self.random.choice(self.replicas)
        for watch in replica.watches.values():
            replica.set_serving(watch, True)
            if not watch.open and self.random.random() < 0.7:
                replica.relist(watch, self._recent(watch.resource))

    def restart(self) -> None:
        i = self.random.randrange(2)
        old = self.replicas[i]
        self.cluster.note("restart", old.name)
        for client in self.clients:
            if client.stream in old.streams:
                client.disconnect()
        self.replicas[i] = self._replica(old.name)

    def connect(self) -> None:
        if not (client := self.random.choice(self.clients)).stream:
            client.connect(self.random.choice(self.replicas))

    def disconnect(self) -> None:
        self.random.choice(self.clients).disconnect()
        self.random.choice(self.replicas).sweep()

    def read(self) -> None:
        client = self.random.choice(self.clients)
        if client.stream and client.stream.awake and (batch := client.stream.read()):
            dies = self.random.random() < 0.15
            client.handle(batch, self.random.randint(0, len(batch.events)) if dies else None)

    def tick(self) -> None:
        client = self.random.choice(self.clients)
        if client.stream:
            client.handle(client.stream.read(afresh=True))
            client.handle(client.stream.reader.bookmarks())

    def meet(self) -> None:
        client = self.random.choice(self.clients)
        if client.stream and client.stream.needs:
            client.replica.meet(client.stream, self.random.choice(client.stream.needs))

    def progress(self) -> None:
        _, watch = self._any_watch()
        revision = self._recent(watch.resource)
        for client in self.clients:
            if client.stream:
                client.progress(watch, revision)

    def _serve(self, replica: Replica) -> None:
        for stream in replica.streams:
            for need in stream.needs:
                replica.meet(stream, need)
        while replica.unanswered:
            replica.answer()
        for watch in replica.watches.values():
            watch.deliver()
            replica.set_serving(watch, True)
            if not watch.open:
                replica.relist(watch)
        replica.round()

    def _drain(self, client: Client) -> None:
        for _ in range(1000):
            if not (client.stream and client.stream.awake):
                return
            client.handle(client.stream.read())
        raise Broken(f"live: {client.name} reads for ever")

    def _busy(self, replica: Replica) -> bool:
        return any(not need.met for stream in replica.streams for need in stream.needs)

    def _any_watch(self) -> tuple[Replica, Watch]:
        replica = self.random.choice(self.replicas)
        return replica, self.random.choice(list(replica.watches.values()))

    def _recent(self, resource: str) -> int:
        revision = self.cluster.revision(resource) - self.random.randrange(3)
        return max(revision, self.cluster.compacted(resource))

    def _replica(self, name: str) -> Replica:
        layout = []
        for resource in self.resources:
            split = resource in self.narrowed and self.random.random() < 0.7
            layout += [(resource, namespace) for namespace in (NAMESPACES if split else [""])]
        self.cluster.reached["narrowed sources"] += len(layout) > len(self.resources)
        replica = Replica(name, self.cluster, layout, budget=self.budget, lists=self.lists)
        replica.resting = self.random.random() < 0.5
        for watch in replica.watches.values():
            if self.random.random() < 0.9:
                replica.relist(watch, self._recent(watch.resource))
        return replica

    def _subscription(self) -> Subscription:
        rng = self.random
        resources = [r for r in self.resources if rng.random() < 0.85] or self.resources
        selections = []
        for resource in resources:
            scopes = [NAMESPACES, NAMESPACES, ["a"]] + [[""]] * 4 * (resource not in self.narrowed)
            tier, name = rng.choice([("", "")] * 4 + [("web", "")] * 2 + [("", "x")])
            selections += [Selection(resource, scope, tier, name) for scope in rng.choice(scopes)]
        ordered = len(set(map(storage_of, resources))) == 1 and rng.random() < 0.8
        self.cluster.reached["revision order" if ordered else "per-source order"] += 1
        in_lane_order = sorted(selections, key=lambda s: (s.resource, f"{s.namespace}/"))
        return Subscription(tuple(in_lane_order), ordered)

    def _client(self, name: str, subscription: Subscription) -> Client:
        current = self.cluster.revision(subscription.selections[0].resource)
        minimum = self.random.choice([0, 0, 0, current, 10**9]) if subscription.ordered else 0
        now = self.random.random() < 0.1
        return Client(name, self.cluster, subscription, minimum=minimum, now=now)
