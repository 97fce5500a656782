"""One run: find the resource, survey it, try its writes, clean up, and judge."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from muxd import __version__
from muxd.aio.tasks import Supervisor
from muxd.api.resource import Resource
from muxd.api.upstream import CredentialsError, UpstreamError
from muxd.check.deleting import delete_and_resume
from muxd.check.evidence import Evidence, Pace
from muxd.check.judge import judge
from muxd.check.manifest import read_manifest
from muxd.check.probe import Probe
from muxd.check.report import Report
from muxd.check.survey import Survey
from muxd.check.trials import Trials
from muxd.check.writer import Writer
from muxd.config import ConfigError
from muxd.kube.client import Client
from muxd.kube.credentials import Credentials
from muxd.kube.discovery import Discovery
from muxd.kube.spelling import ResolveError, UnknownResource


async def check(
    spelling: str,
    *,
    kubeconfig: Path | None,
    context: str | None = None,
    namespace: str = "",
    write: Path | None = None,
    pace: Pace,
    on_leftover: Callable[[str], None],
) -> Report:
    """Raises ConfigError, or UpstreamError if there is nothing to check.

    `on_leftover` hears of each object that could not be deleted, even if the run is cancelled.
    """
    loop = asyncio.get_running_loop()
    began = loop.time()
    manifest = read_manifest(write) if write else None
    try:
        credentials = await Credentials.load(kubeconfig, context)
    except CredentialsError as error:
        raise ConfigError(str(error)) from None
    # A slow start counts against the limit, but someone signing in must not use it all up.
    deadline = max(began + pace.limit, loop.time() + 0.8 * pace.limit)

    async with Client(credentials, user_agent=f"muxd-check/{__version__}") as client:
        resource = await _resolve(client, spelling, deadline - loop.time())
        namespace = namespace if resource.namespaced else ""
        evidence = Evidence(resource, pace, hint="try --write")
        template = manifest.template(resource) if manifest else None
        writer = Writer(client, resource, template, namespace) if template else None
        notes: list[str] = []
        try:
            wrote = evidence.wrote = writer is not None and await _seed(writer, notes)
            if writer:
                evidence.written = writer.sightings
                evidence.hint = "the writes did not help" if wrote else "try while it changes"
                deadline = loop.time() + (3 if wrote else 2) * pace.limit
            probe = Probe(client, resource, namespace, timeout=pace.limit / 2)
            try:
                async with asyncio.timeout_at(deadline):
                    await Survey(probe, evidence, writer if wrote else None).run()
                    if writer and wrote and evidence.first:
                        # Afterwards, so that what a wrong write does cannot mislead the survey.
                        await Trials(writer, evidence.attempts, pace).run()
                        if resource.watchable:
                            await delete_and_resume(writer, probe, evidence.deletion, pace)
            except TimeoutError:
                notes.append("Time ran out. A longer --timeout may let more be checked.")
        finally:
            if writer:
                await _clean_up(writer, on_leftover)

    if evidence.attempts.reads_lag:
        notes.append("A GET did not show a finished write at once. The write checks waited for it.")
    if evidence.first and not evidence.first.whole:
        notes.append("Only the first pages were read. With -n, more can be checked.")
    return Report(
        server=client.server,
        resource=resource.name,
        namespace=namespace,
        wrote=wrote,
        checks=judge(evidence),
        notes=notes + (writer.notes if writer else []),
    )


async def _resolve(client: Client, spelling: str, seconds: float) -> Resource:
    try:
        async with asyncio.timeout(seconds):
            return await Discovery(client, Supervisor()).resolve(spelling)
    except TimeoutError:
        raise UpstreamError(
            f"{client.server} did not answer discovery in {seconds:.0f} s"
        ) from None
    except UnknownResource as error:
        raise UpstreamError(str(error)) from None
    except ResolveError as error:
        raise ConfigError(str(error)) from None


async def _seed(writer: Writer, notes: list[str]) -> bool:
    try:
        await writer.seed()
    except UpstreamError as error:
        if error.status == 405:
            notes.append(f"The server takes no writes, so this run only read: {error}")
            return False
        problem = f"cannot create a copy of the manifest: {error}"
        if error.status in (400, 404, 422):
            raise ConfigError(problem) from None
        raise UpstreamError(problem) from None
    return True


async def _clean_up(writer: Writer, on_leftover: Callable[[str], None]) -> None:
    """Runs to its end, however often the caller is cancelled meanwhile."""
    cleaning = asyncio.create_task(writer.clean_up())
    while not cleaning.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.shield(cleaning)
    for leftover in cleaning.result():
        on_leftover(leftover)
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
