"""`muxd check`."""

from __future__ import annotations

import signal
import textwrap
from collections import Counter
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from muxd.cli import remote, render
from muxd.cli.output import printable, warn, write_line
from muxd.config import ConfigError, values

if TYPE_CHECKING:
    from muxd.check import Report


@click.command("check")
@click.argument("resource", type=values.resource)
@click.option("--kubeconfig", metavar="FILE", type=Path, help="Names the server to check.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context, if not the current.")
@click.option("-n", "--namespace", metavar="NS", type=values.namespace, help="Only this namespace.")
@click.option(
    "--write",
    metavar="MANIFEST",
    type=Path,
    help="Also check writes, on copies of this object under names of their own.",
)
@click.option(
    "--timeout",
    metavar="DURATION",
    type=values.duration("3s", "4m"),
    default="15s",
    help="The longest that reading takes. An event is given a third of it. Default: 15s.",
)
@remote.output_option
def command(
    *,
    resource: str,
    kubeconfig: Path | None,
    context: str | None,
    namespace: str | None,
    write: Path | None,
    timeout: float,
    output: str,
) -> None:
    """Check that a server lists, watches and writes as Kubernetes clients expect.

    Works on any Kubernetes API, such as an aggregated one, and needs no daemon. It only reads,
    unless given --write. Exits 1 if a check fails.

    \b
      muxd check applications.apps.example -n shop --kubeconfig ./kubeconfig
    """
    import asyncio

    import msgspec

    from muxd.api.upstream import UpstreamError
    from muxd.check import Pace, check

    leftovers: list[str] = []
    run = check(
        resource,
        kubeconfig=kubeconfig,
        context=context,
        namespace=namespace or "",
        write=write,
        pace=Pace.within(timeout),
        on_leftover=leftovers.append,
    )
    try:
        report = asyncio.run(_until_signal(run))
    except ConfigError as error:
        raise click.UsageError(str(error)) from None
    except UpstreamError as error:
        raise click.ClickException(str(error)) from None
    finally:
        for leftover in leftovers:
            warn(f"could not delete {leftover}")

    if output == "json":
        write_line(msgspec.json.format(msgspec.json.encode(report)))
    else:
        write_line("\n\n".join(_sections(report)))
    if failures := report.failures:
        raise click.ClickException("; ".join(f"{f.name} failed: {f.cause}" for f in failures))
    if leftovers:
        raise click.exceptions.Exit(1)


async def _until_signal(run: Coroutine[Any, Any, Report]) -> Report:
    """A signal cancels the run, which then deletes what it created."""
    import asyncio

    task = asyncio.create_task(run)
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    await asyncio.wait([task])
    if task.cancelled():
        raise click.exceptions.Exit(128 + received[0])
    return task.result()


def _sections(report: Report) -> Iterator[str]:
    scope = f" in {report.namespace}" if report.namespace else ""
    mode = "with writes" if report.wrote else "read-only"
    yield printable(f"{report.resource}{scope} on {report.server}, {mode}")
    rows = [
        (c.name, "FAILED" if c.status == "failed" else c.status, c.cause or c.evidence)
        for c in report.checks
    ]
    yield render.table(("CHECK", "RESULT", "DETAIL"), rows)
    for failure in report.failures:
        explained = [c.name for c in report.checks if c.caused_by == failure.name]
        yield "\n".join(
            (
                f"{failure.name}: {failure.cause}",
                _paragraph("Evidence:", failure.evidence),
                _paragraph("Effect:", failure.consequence),
                *([_paragraph("Explains:", ", ".join(explained))] if explained else ()),
            )
        )
    if report.notes:
        yield "\n".join(map(printable, report.notes))
    tally = Counter(c.status for c in report.checks)
    yield f"{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped."


def _paragraph(title: str, text: str) -> str:
    return textwrap.fill(
        printable(text),
        width=100,
        initial_indent=f"  {title:10}",
        subsequent_indent=" " * 12,
        break_long_words=False,
        break_on_hyphens=False,
    )
