"""`muxd ledger`."""

from pathlib import Path

import click

from muxd.cli.serve import run, server_options
from muxd.config import RelayConfig


@click.command("ledger")
@server_options(RelayConfig)
def command(*, file: Path | None, log_level: str, log_format: str, **flags: str | None) -> None:
    """Relay etcd's revisions to daemons.

    It runs beside etcd and holds its credentials. No value or name from etcd reaches a daemon.
    """
    run(_relay, RelayConfig, file, flags, log_level, log_format)


async def _relay(config: RelayConfig) -> None:
    import asyncio

    from muxd.ledger import serve

    async with serve(config):
        await asyncio.Future()
