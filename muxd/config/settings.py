"""The settings. One field of `Config` defines a setting's default, its key and its flag."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Literal, get_type_hints

from muxd.config import values
from muxd.config.address import Address
from muxd.config.values import duration
from muxd.core.selectors import LabelSelector


class ConfigError(Exception):
    """The daemon cannot run as configured. The message is one line."""


class SettingError(ConfigError):
    """A value that parses, but cannot be used. Only the loader knows where it came from."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name}: {problem}")
        self.name = name
        self.problem = problem


@dataclass(frozen=True, slots=True)
class Setting:
    """How a field is read from text. One with `help` is also a flag of `muxd serve`.

    A flag without a `metavar` is a switch, whose value is optional.
    """

    parse: Callable[[str], object]
    metavar: str = ""
    help: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceConfig:
    """A source that starts in advance and stays."""

    resource: str
    namespaces: tuple[str, ...] = ()
    labels: LabelSelector = field(default_factory=LabelSelector)


@dataclass(frozen=True, slots=True, kw_only=True)
class Config:
    """Durations are in seconds."""

    kubeconfig: Annotated[
        Path | None,
        Setting(values.path, "FILE", "Default: $KUBECONFIG, ~/.kube/config or the pod's account."),
    ] = None
    context: Annotated[
        str | None,
        Setting(values.name, "NAME", "The kubeconfig context. Default: the current one."),
    ] = None
    grpc_listen: Annotated[
        Address,
        Setting(Address.parse, "ADDR", "host:port or unix:PATH for gRPC. Default: 127.0.0.1:7070."),
    ] = field(default=Address(host="127.0.0.1", port=7070))
    http_listen: Annotated[
        Address,
        Setting(Address.parse, "ADDR", "host:port or unix:PATH for HTTP. Default: 127.0.0.1:7080."),
    ] = field(default=Address(host="127.0.0.1", port=7080))
    proofs: Annotated[
        Literal["all", "stream"],
        Setting(
            values.choice("all", "stream"),
            "all|stream",
            "With stream, lists prove nothing: longer holds, but no blind spot. Default: all.",
        ),
    ] = "all"
    resync_interval: Annotated[
        float,
        Setting(duration("10ms"), "DURATION", "How often to poll what has no watch. Default: 10m."),
    ] = 600.0
    history_bytes: Annotated[
        int,
        Setting(values.size, "SIZE", "Changes to keep, for all sources together. Default: 256Mi."),
    ] = 256 * 1024 * 1024
    max_stale: Annotated[
        float,
        Setting(duration("10ms"), "DURATION", "How long to serve without upstream. Default: 1h."),
    ] = 3600.0
    forward_writes: Annotated[
        bool,
        Setting(values.boolean, help="Pass writes to the HTTP API on, with muxd's credentials."),
    ] = False

    sources: tuple[SourceConfig, ...] = ()
    # Whether a request may start a source that is not listed.
    on_demand: Annotated[bool, Setting(values.boolean)] = True
    # An on-demand source stops this long after its last use.
    source_linger: Annotated[float, Setting(duration("10ms"))] = 300.0
    # Subscribers get a STATUS after a hold this long.
    stall_after: Annotated[float, Setting(duration("10ms", "1h"))] = 3.0
    bookmark_interval: Annotated[float, Setting(duration("10ms", "1h"))] = 5.0
    # Upstream watches are reopened at least this often, which bounds how long a silent connection
    # goes unnoticed. Events cannot be reopened cheaply, and use ten times this.
    watch_timeout: Annotated[float, Setting(duration("1s", "1h"))] = 60.0
    # Proof requests a second, for the whole daemon.
    proof_rate: Annotated[float, Setting(values.number(0.1, 10_000))] = 50.0
    # HTTP requests that need the API server fail once it has answered nobody for this long.
    unreachable_after: Annotated[float, Setting(duration("100ms", "1h"))] = 1.5
    # An HTTP client that takes no bytes for this long is dropped.
    write_timeout: Annotated[float, Setting(duration("100ms", "1h"))] = 30.0

    def __post_init__(self) -> None:
        for name, address in ("grpc_listen", self.grpc_listen), ("http_listen", self.http_listen):
            if not address.is_local:
                raise SettingError(
                    name,
                    f"expected a loopback address or unix:PATH, found '{address}' "
                    "(whoever connects reads with muxd's credentials)",
                )
        if self.grpc_listen == self.http_listen and (address.port or address.path):
            raise SettingError("http_listen", f"gRPC and HTTP cannot both listen on {address}")
        if not self.on_demand and not self.sources:
            raise SettingError("on_demand", "false needs sources, or nothing could be served")


# By field name. `sources` is not among them: it is a structure, which only the file can give.
SETTINGS: dict[str, Setting] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Config, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}


def key_of(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


NAMES_BY_KEY = {key_of(field.name): field.name for field in fields(Config)}
