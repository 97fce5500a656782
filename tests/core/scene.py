"""Stages a race by hand. The seeded runs' checker judges every event here too."""

from tests.core.model.client import Client
from tests.core.model.cluster import Cluster
from tests.core.model.replica import Replica
from tests.core.model.subscription import Selection, Subscription


def replica(cluster: Cluster, *sources: str, **options) -> Replica:
    """Start sources, each "resource" or "resource/namespace", listed now and in one domain."""
    layout = [source.partition("/")[::2] for source in sources]
    started = Replica("replica", cluster, layout, **options)
    for watch in started.watches.values():
        watch.relist()
    join(started)
    return started


def join(replica: Replica) -> None:
    first, *others = replica.watches
    for source in others:
        first.domain.absorb(source.domain)


def subscribe(replica: Replica, *selections: str | Selection, ordered=True, **start) -> Client:
    chosen = [Selection(*s.split("/")) if isinstance(s, str) else s for s in selections]
    client = Client("client", replica.cluster, Subscription(tuple(chosen), ordered), **start)
    client.connect(replica)
    return client


def read(client: Client) -> list[str]:
    """Everything that is ready."""
    events = []
    while batch := client.stream.read():
        events += client.handle(batch)
    return events


def read_and_drop(client: Client, count: int) -> list[str]:
    """The first events of the next batch. The connection dies before the rest."""
    return client.handle(client.stream.read(), count)


def tick(client: Client) -> list[str]:
    """What the bookmark timer would send."""
    return read(client) + client.handle(client.stream.reader.bookmarks())


def needs(client: Client) -> list[str]:
    return [
        f"{need.want.name} {client.replica.watches[need.source].resource} {need.revision}"
        for need in client.stream.needs
    ]
