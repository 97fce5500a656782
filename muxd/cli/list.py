"""`muxd list`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from muxd.cli import remote, render
from muxd.cli.output import warn, write_line

if TYPE_CHECKING:
    from muxd_client import AsyncClient, ListResult


@click.command("list")
@remote.query_options
@remote.output_option
@remote.server_options
def command(*, query: remote.Query, output: str, server: remote.Server) -> None:
    """Read resources at one revision.

    The list reflects every write that finished before it. RESOURCE is spelled as for kubectl.

    \b
      muxd list configmaps secrets -n shop
    """

    async def read(client: AsyncClient) -> None:
        result = await client.list(
            *query.selections,
            order=query.order,
            metadata_only=query.metadata_only or output == "table",
        )
        (_print_json if output == "json" else _print_table)(result)

    remote.run(server, read)


def _print_json(result: ListResult) -> None:
    fields = {"revision": render.revision(result.revision), "cursor": result.cursor}
    items = b"[%b]" % b",".join(item.raw for item in result.objects)
    write_line(render.json_line(fields, items=items))


def _print_table(result: ListResult) -> None:
    rows = [(o.resource, o.namespace, o.name, render.revision(o.revision)) for o in result.objects]
    if rows:
        write_line(render.table(("RESOURCE", "NAMESPACE", "NAME", "REVISION"), rows))
    at = f" at revision {result.revision}" if result.revision else ""
    warn(render.count(len(rows), "object") + at)
