"""`muxd serve`, and what it shares with `muxd ledger`."""

import contextlib
import logging
import os
import resource
import signal
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import click

from muxd.cli.logs import FORMATS, LEVELS, log_to_stderr
from muxd.config import Config, ConfigError, EtcdConfig, load_as
from muxd.config.schema import settings_of
from muxd.config.settings import flag_of

log = logging.getLogger(__name__)

_C = TypeVar("_C", bound=EtcdConfig)
_Decorator = Callable[[Callable[..., None]], Callable[..., None]]
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def flags_of(kind: type[EtcdConfig], *prefixes: str) -> _Decorator:
    """Adds a flag for each setting that has one, or for those whose names begin so."""

    def decorate(function: Any) -> Any:
        for name, setting in reversed(settings_of(kind).items()):
            if setting.help and name.startswith(prefixes or ""):
                switch: Any = {} if setting.metavar else {"is_flag": False, "flag_value": "true"}
                flag = flag_of(name)
                click.option(flag, metavar=setting.metavar, help=setting.help, **switch)(function)
        return function

    return decorate


def server_options(kind: type[EtcdConfig]) -> _Decorator:
    about = "Settings in YAML. Flags override them."
    file = click.option("--config", "file", metavar="FILE", type=Path, help=about)
    level = click.option(
        "--log-level", type=click.Choice(LEVELS), default="info", help="Default: info."
    )
    form = click.option(
        "--log-format", type=click.Choice(FORMATS), default="text", help="Default: text."
    )
    return lambda function: flags_of(kind)(file(level(form(function))))


@click.command("serve")
@server_options(Config)
def command(*, file: Path | None, log_level: str, log_format: str, **flags: str | None) -> None:
    """Run the daemon.

    It logs to standard error, and stops on SIGINT or SIGTERM.
    """
    run(_run_daemon, Config, file, flags, log_level, log_format)


def run(
    server: Callable[[_C], Coroutine[Any, Any, None]],
    kind: type[_C],
    file: Path | None,
    flags: dict[str, str | None],
    log_level: str,
    log_format: str,
) -> None:
    """Run a server until a signal stops it."""
    try:
        config = load_as(kind, file, {n: text for n, text in flags.items() if text is not None})
        log_to_stderr(log_level, log_format)
        _raise_open_file_limit()
        # The daemon forks only to run credential plugins, which gRPC need not prepare for.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

        import uvloop

        uvloop.run(_until_stopped(server(config)))
    except ConfigError as error:
        raise click.UsageError(str(error)) from None


def _raise_open_file_limit() -> None:
    """Each client is a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    except (OSError, ValueError) as error:
        log.warning("the open-file limit stays at %d: %s", soft, error)


async def _until_stopped(server: Coroutine[Any, Any, None]) -> None:
    import asyncio

    from muxd.listen import StartError

    loop = asyncio.get_running_loop()
    # A signal cancels the task, so that it also ends a start that is waiting on the API server.
    task = asyncio.create_task(server, name="server")

    def stop(received: signal.Signals) -> None:
        log.info("stopping on %s", received.name)
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)  # A second signal does not wait.
        task.cancel()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop, number)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await task
    except StartError as error:
        raise click.ClickException(str(error)) from None


async def _run_daemon(config: Config) -> None:
    from muxd import collector
    from muxd.daemon import Daemon

    async with Daemon(config) as daemon:
        await collector.run(daemon.hub.dispatcher.share(collector, "freeing memory"))
