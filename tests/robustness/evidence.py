"""All that a run records. The checker reads nothing else, so a saved run can be judged again."""

import zlib
from typing import Any, Literal

import msgspec

REPLICAS = ("a", "b")
STORED = REPLICAS[0]  # Only this one has a state directory.
WIDGETS = "widgets.robustness.example"
VIEW = "apps.views.robustness.example"
VIEW_INPUTS = ("configmaps", "secrets", WIDGETS)
RESOURCES = (*VIEW_INPUTS, "events")
HISTORY_BYTES = 8 << 20  # Small enough for one round to overflow.

# A view's revisions are recorded without their tag: `input revision * ORDINALS + ordinal`.
ORDINALS = 100_000
TAGS = 1000

# All but the first run with --proofs=stream, and so have no blind spot.
Mode = Literal["all", "stream", "ledger", "marker"]
MARKER = "default/marker"  # In each resource.

_canonical = msgspec.json.Encoder(order="sorted").encode


class State(msgspec.Struct, frozen=True):
    """One state of one object."""

    uid: str
    revision: int
    labels: dict[str, str]
    digest: int  # Of the whole object but for its resourceVersion, which etcd does not store.

    @classmethod
    def of(cls, obj: dict[str, Any], revision: int) -> "State":
        metadata = {k: v for k, v in obj["metadata"].items() if k != "resourceVersion"}
        digest = zlib.crc32(_canonical(obj | {"metadata": metadata}))
        return cls(metadata["uid"], revision, metadata.get("labels", {}), digest)


class Change(msgspec.Struct, frozen=True):
    """A write in etcd, or the change of a view's output that follows from one."""

    revision: int
    resource: str
    key: str  # namespace/name
    before: State | None
    after: State | None

    @property
    def uid(self) -> str:
        state = self.after or self.before
        assert state
        return state.uid


class Subscription(msgspec.Struct, frozen=True):
    client: Literal["python", "go", "http", "http-watch-list"]
    resources: tuple[str, ...]
    replicas: tuple[str, ...] = REPLICAS  # With several, it keeps changing between them.
    ordered: bool = True
    namespace: str = ""
    labels: dict[str, str] = {}

    def __str__(self) -> str:
        plurals = "+".join(resource.partition(".")[0] for resource in self.resources)
        order = "" if self.ordered else "per-source"
        where = self.namespace and f"in {self.namespace}"
        parts = self.client, order, plurals, where, self.selector, f"on {'+'.join(self.replicas)}"
        return " ".join(filter(None, parts))

    @property
    def selector(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self.labels.items())

    @property
    def is_view(self) -> bool:
        return self.resources == (VIEW,)

    @property
    def sequences(self) -> dict[str, tuple[str, ...]]:
        """The resources that are promised to be in one order, by the name that notices bear."""
        return {"": self.resources} if self.ordered else {r: (r,) for r in self.resources}

    @property
    def merges(self) -> bool:
        """Whether a sequence rests on several sources. Only such a one has a blind spot."""
        return self.is_view or (self.ordered and len(self.resources) > 1)

    def sequence_of(self, resource: str) -> str:
        return "" if self.ordered else resource

    def selects(self, key: str, state: State) -> bool:
        within = not self.namespace or key.startswith(f"{self.namespace}/")
        return within and self.labels.items() <= state.labels.items()


class Delivery(msgspec.Struct, frozen=True, omit_defaults=True):
    """An event, or a client's own note: RESUME before it connects again, ERROR as it gives up."""

    time: float
    type: str
    resource: str = ""
    revision: int = 0
    key: str = ""
    state: State | None = None
    previous: State | None = None
    in_snapshot: bool = False
    left_selector: bool = False
    reason: str = ""
    message: str = ""

    def __str__(self) -> str:
        kind = f"{self.type} (snapshot)" if self.in_snapshot else self.type
        parts = kind, self.resource, self.key, self.revision, self.reason, self.message
        return " ".join(str(part) for part in parts if part)


class History(msgspec.Struct):
    subscription: Subscription
    deliveries: list[Delivery]

    def of_sequence(self, name: str) -> dict[int, Delivery]:
        """Its events, and each RESUME, by index."""
        return {
            index: delivery
            for index, delivery in enumerate(self.deliveries)
            if delivery.type not in ("STATUS", "ERROR")
            if delivery.type == "RESUME" or self.subscription.sequence_of(delivery.resource) == name
        }


class Listing(msgspec.Struct, frozen=True):
    """A replica's metadata list, as seen on the wire."""

    time: float
    replica: str
    resource: str
    stream: int  # How far the replica's watch had been relayed when it asked.
    revision: int
    namespace: str = ""
    name: str = ""

    def covers(self, key: str) -> bool:
        namespace, _, name = key.partition("/")
        return self.namespace in ("", namespace) and self.name in ("", name)


class Load(msgspec.Struct, frozen=True):
    """A whole state that a replica was sent, or for the view, that it told its worker of."""

    time: float
    replica: str
    resource: str
    revision: int
    exact: bool = False  # It asked for that very revision.


class Gone(msgspec.Struct, frozen=True):
    """The API server's 410 or 404, to a request for a revision or for what follows it."""

    time: float
    replica: str
    resource: str
    revision: int
    own_watch: bool  # It ended the source's watch, not a backfill's or a forwarded one.
    oldest: int = 0  # Where it said that its history begins, if it did.


class Opened(msgspec.Struct, frozen=True):
    """A replica asked to watch a source on from a revision."""

    time: float
    replica: str
    resource: str
    revision: int


class Silence(msgspec.Struct, frozen=True):
    """A watch that a replica had opened for a bookmark ended without it."""

    time: float
    replica: str
    resource: str


class Arrival(msgspec.Struct, frozen=True):
    """A change or a bookmark, as it was relayed to a replica."""

    time: float
    replica: str
    resource: str
    revision: int
    size: int


class Start(msgspec.Struct, frozen=True):
    time: float
    replica: str
    process: str  # "muxd", "worker" or "relay"


class Fault(msgspec.Struct, frozen=True):
    """Not every kind has use for a replica or a resource."""

    kind: str
    replica: str = REPLICAS[0]
    resource: str = RESOURCES[0]
    after: float = 0
    seconds: float = 0


# A run with a ledger or markers ends with this, to show that they have come back into use.
CALM = Fault("calm", seconds=2)


class Round(msgspec.Struct):
    """Some faults, and then the wait for every client to recover."""

    faults: list[Fault]
    began: float
    ended: float
    marks: dict[str, int]  # By resource: its last write, which every subscription selects.

    @property
    def kinds(self) -> set[str]:
        return {fault.kind for fault in self.faults}


class Evidence(msgspec.Struct, kw_only=True):
    seed: int
    mode: Mode
    revision: int  # The truth is complete through this.
    truth: list[Change]
    histories: list[History]
    stored: tuple[str, ...] = ()  # The resources that the state directory keeps.
    opened: list[Opened] = []
    listings: list[Listing] = []
    loads: list[Load] = []
    gone: list[Gone] = []
    silences: list[Silence] = []
    arrivals: list[Arrival] = []
    bookmarks: list[Arrival] = []
    starts: list[Start] = []
    rounds: list[Round] = []
    crashes: list[str] = []

    @property
    def ended(self) -> float:
        return self.rounds[-1].ended if self.rounds else 0

    def round_at(self, time: float) -> Round:
        """The first also covers the replicas' start, and the last whatever follows it."""
        return next((round for round in self.rounds if time <= round.ended), self.rounds[-1])


class Violation(msgspec.Struct, frozen=True):
    property: str
    detail: str
    time: float
    history: int | None = None  # Indexes into the evidence.
    delivery: int | None = None
