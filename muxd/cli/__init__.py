"""The `muxd` command.

Command modules import gRPC, asyncio and the daemon only once they run, so that help is quick.
"""

import importlib
import logging
import os
import sys
from typing import NoReturn

import click

from muxd import __version__
from muxd.cli.output import warn

# Each is the `command` of the module with its name, in this package.
COMMANDS = (
    "serve",
    "ledger",
    "watch",
    "list",
    "status",
    "doctor",
    "check",
    "kubeconfig",
    "demo",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="muxd %(version)s")
def muxd() -> None:
    """Watch each Kubernetes resource once, and serve many resources in revision order."""


def main() -> NoReturn:
    """Run a command. Whatever goes wrong ends as one line, and exit code 1 or 2."""
    # gRPC's core reads this when it is imported. Its log repeats errors that we report anyway.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        sys.exit(muxd.main(prog_name="muxd", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        warn(error.format_message())
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
    except Exception as error:
        logging.getLogger(__name__).debug("unexpected error", exc_info=True)
        warn(f"unexpected error: {error!r}")
        sys.exit(1)
