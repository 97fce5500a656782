"""`muxd demo`."""

import contextlib
import os
import signal

import click

from muxd.cli.logs import log_to_stderr
from muxd.cli.output import write_line


@click.command("demo")
def command() -> None:
    """Show the race that muxd cures. Needs no cluster.

    In a terminal, it then serves a changing sample cluster until Ctrl-C.
    """
    import uvloop

    log_to_stderr("error")  # The daemon would warn of the very stall that the story stages.
    uvloop.run(_demo(interactive=os.isatty(0) and os.isatty(1)))


async def _demo(*, interactive: bool) -> None:
    import asyncio

    from muxd.demo import playground, story

    # Cancelling, rather than dying, closes the listeners and removes the temporary files.
    task = asyncio.current_task()
    assert task
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)

    try:
        await story.tell(write_line)
    except story.Surprise as surprise:
        raise click.ClickException(str(surprise)) from None
    except asyncio.CancelledError:
        raise click.Abort from None
    if interactive:
        with contextlib.suppress(asyncio.CancelledError):
            await playground.serve(write_line)
