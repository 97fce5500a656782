"""`muxd status`."""

from __future__ import annotations

import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from muxd.cli import remote, render
from muxd.cli.output import printable, write_line
from muxd.config.settings import key_of

if TYPE_CHECKING:
    from muxd_client import AsyncClient, SourceStatus, Status, SubscriptionStatus, ViewStatus

_TROUBLE = ("stalled", "stale", "missing", "forbidden")
_REVISIONS = ("frontier", "history_start", "revision")
_MAX_SOURCES = 50
_MAX_GROUPS = 20


@click.command("status")
@remote.output_option
@remote.server_options
def command(*, output: str, server: remote.Server) -> None:
    """Show sources, subscriptions and what holds them.

    Exits 1 if a source is stalled, stale, missing or forbidden.
    """

    async def report(client: AsyncClient) -> None:
        status = await client.status()
        write_line(_json(status) if output == "json" else "\n\n".join(_sections(status)))
        if troubled := [source for source in status.sources if source.state in _TROUBLE]:
            others = len(troubled) - 1
            more = f", and {render.count(others, 'other source')} in trouble" if others else ""
            raise click.ClickException(f"{troubled[0].name} is {troubled[0].state}{more}")

    remote.run(server, report)


def _json(status: Status) -> str:
    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key_of(name): str(value) if name in _REVISIONS else value for name, value in pairs}

    return json.dumps(dataclasses.asdict(status, dict_factory=fields), indent=2)


def _sections(status: Status) -> Iterator[str]:
    yield printable(
        f"muxd {status.version} on {status.upstream}: {render.count(len(status.sources), 'source')}"
        f", {render.count(len(status.subscriptions), 'subscription')}"
    )
    held: dict[str, list[float]] = defaultdict(list)
    for subscription in status.subscriptions:
        for name in subscription.held_by:
            held[name].append(subscription.held_seconds)
    # Trouble comes first, so that cutting a long table short never hides it.
    sources = sorted(status.sources, key=lambda s: (s.state not in _TROUBLE, s.name not in held))
    if sources:
        header = ("SOURCE", "STATE", "FRONTIER", "OBJECTS", "SIZE", "HISTORY", "SUBSCRIBERS")
        rows = [_source_row(source, held[source.name]) for source in sources]
        yield _short_table((*header, "HOLDING"), rows, _MAX_SOURCES)
    if notes := [note for source in sources[:_MAX_SOURCES] for note in _notes(source)]:
        yield "\n".join(printable(remote.in_flags(note)) for note in notes)
    yield from _view_sections(status.views)
    if status.subscriptions:
        header = ("SUBSCRIPTION", "COUNT", "ORDER", "REVISION", "LAG", "HELD BY", "CALLER")
        rows = [_group_row(group) for group in _groups(status.subscriptions)]
        yield _short_table(header, rows, _MAX_GROUPS)
    if status.resets:
        yield printable("Resets: " + ", ".join(f"{n} {why}" for why, n in status.resets.items()))


def _view_sections(views: Sequence[ViewStatus]) -> Iterator[str]:
    views = sorted(views, key=lambda v: bool(v.worker) and not (v.failing or v.absent_inputs))
    if views:
        header = ("VIEW", "PRIMARIES", "LAG", "FAILING", "ABSENT INPUTS", "WORKER")
        rows = [
            (v.name, v.primaries, v.lag, v.failing, ", ".join(v.absent_inputs), _clip(v.worker, 40))
            for v in views
        ]
        yield _short_table(header, rows, _MAX_SOURCES)
    if notes := [
        printable(f"{view.name}: {primary}: {message}")
        for view in views[:_MAX_SOURCES]
        for primary, message in view.problems.items()
    ]:
        yield "\n".join(notes)


def _source_row(source: SourceStatus, holds: Sequence[float]) -> Sequence[object]:
    return (
        _clip(source.name),
        source.state,
        render.revision(source.frontier),
        source.objects,
        render.size(source.object_bytes),
        render.size(source.history_bytes),
        source.subscribers,
        f"{len(holds)} for {render.duration(max(holds))}" if holds else "",
    )


def _notes(source: SourceStatus) -> Iterator[str]:
    if source.message:
        yield f"{source.name} is {source.state}: {source.message}"
    if source.last_error not in source.message:
        yield f"{source.name} last failed with: {source.last_error}"
    if source.late_events:
        yield f"{source.name} had {render.count(source.late_events, 'late event')}"


def _groups(subscriptions: Sequence[SubscriptionStatus]) -> list[list[SubscriptionStatus]]:
    """Like subscriptions together: the held ones first, then the lagging, then the numerous."""
    groups: dict[object, list[SubscriptionStatus]] = defaultdict(list)
    for s in subscriptions:
        groups[frozenset(s.selections), s.order, frozenset(s.held_by)].append(s)
    return sorted(
        groups.values(),
        key=lambda group: (not group[0].held_by, -max(s.lag for s in group), -len(group)),
    )


def _group_row(group: Sequence[SubscriptionStatus]) -> Sequence[object]:
    """A group shows its worst member, which is the one to look into."""
    worst = max(group, key=lambda s: (s.lag, s.held_seconds))
    others = len({s.caller for s in group}) - 1
    hold = f"{_clip(', '.join(worst.held_by))} for {render.duration(worst.held_seconds)}"
    return (
        _clip(", ".join(worst.selections)),
        len(group),
        worst.order,
        render.revision(worst.revision),
        worst.lag,
        hold if worst.held_by else "",
        _clip(worst.caller, 40) + (f" +{others}" if others else ""),
    )


def _short_table(header: Sequence[str], rows: Sequence[Sequence[object]], most: int) -> str:
    rest = f"\n... and {len(rows) - most:,} more; -o json shows all" if len(rows) > most else ""
    return render.table(header, rows[:most]) + rest


def _clip(text: str, width: int = 72) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
