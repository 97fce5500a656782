"""`muxd serve`."""

import contextlib
import logging
import os
import resource
import signal
from pathlib import Path

import click

from muxd.cli.logs import FORMATS, LEVELS, log_to_stderr
from muxd.config import SETTINGS, Config, ConfigError, load
from muxd.config.settings import flag_of

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@click.command(
    "serve",
    params=[
        click.Option([flag_of(name)], metavar=setting.metavar, help=setting.help)
        if setting.metavar
        else click.Option(
            [flag_of(name)], is_flag=False, flag_value="true", metavar="", help=setting.help
        )
        for name, setting in SETTINGS.items()
        if setting.help
    ],
)
@click.option(
    "--config", "file", metavar="FILE", type=Path, help="Settings in YAML. Flags override them."
)
@click.option("--log-level", type=click.Choice(LEVELS), default="info", help="Default: info.")
@click.option("--log-format", type=click.Choice(FORMATS), default="text", help="Default: text.")
def command(*, file: Path | None, log_level: str, log_format: str, **flags: str | None) -> None:
    """Run the daemon.

    It logs to standard error, and stops on SIGINT or SIGTERM.
    """
    try:
        config = load(file, {name: text for name, text in flags.items() if text is not None})
        log_to_stderr(log_level, log_format)
        _raise_open_file_limit()
        # The daemon forks only to run credential plugins, which gRPC need not prepare for.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

        import uvloop

        uvloop.run(_serve(config))
    except ConfigError as error:
        raise click.UsageError(str(error)) from None


def _raise_open_file_limit() -> None:
    """Each client is a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    except (OSError, ValueError) as error:
        log.warning("the open-file limit stays at %d: %s", soft, error)


async def _serve(config: Config) -> None:
    import asyncio

    loop = asyncio.get_running_loop()
    # A signal cancels the task, so that it also ends a start that is waiting on the API server.
    daemon = asyncio.create_task(_run_daemon(config), name="daemon")

    def stop(received: signal.Signals) -> None:
        log.info("stopping on %s", received.name)
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)  # A second signal does not wait.
        daemon.cancel()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop, number)
    with contextlib.suppress(asyncio.CancelledError):
        await daemon


async def _run_daemon(config: Config) -> None:
    from muxd import collector
    from muxd.daemon import Daemon, StartError

    try:
        async with Daemon(config):
            await collector.run()
    except StartError as error:
        raise click.ClickException(str(error)) from None
