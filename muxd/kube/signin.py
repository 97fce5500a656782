"""Who muxd is to the API server, kept current as files rotate and plugins' credentials expire."""

import asyncio
import base64
import contextlib
import json
import logging
import math
import os
import signal
import ssl
import time
from dataclasses import dataclass, field
from datetime import datetime
from subprocess import DEVNULL, PIPE
from typing import Annotated, Any
from urllib.parse import quote

import msgspec

from muxd.aio.tasks import Supervisor, now
from muxd.api.upstream import CredentialsError
from muxd.kube.endpoint import Endpoint
from muxd.kube.kubeconfig import Cluster, Exec, User, decode_text, file_or_data

PLUGIN_TIMEOUT = 30.0


class Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


class Plugin:
    """Runs an exec plugin, with a timeout and no terminal."""

    def __init__(self, config: Exec, cluster: Cluster, endpoint: Endpoint) -> None:
        self._config = config
        if config.interactive_mode == "Always":
            raise self._error("needs a terminal (interactiveMode: Always), and a daemon has none")
        spec: dict[str, Any] = {"interactive": False}
        if config.provide_cluster_info:
            spec["cluster"] = _cluster_info(cluster, endpoint)
        request = {"apiVersion": config.api_version, "kind": "ExecCredential", "spec": spec}
        self._environment = {variable.name: variable.value for variable in config.env}
        self._environment["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)

    async def run(self) -> Issued:
        try:
            answer = msgspec.json.decode(await self._output(), type=_ExecCredential)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self._error(f"printed no valid ExecCredential: {error}") from None
        if answer.api_version != self._config.api_version:
            raise self._error(f"answered in {answer.api_version}, not {self._config.api_version}")
        if not (answer.status.token or answer.status.client_certificate_data):
            raise self._error("returned neither a token nor a client certificate")
        return answer.status

    async def _output(self) -> bytes:
        try:
            process = await asyncio.create_subprocess_exec(
                self._config.command,
                *self._config.args,
                env=os.environ | self._environment,
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,  # So that a wrapper script's children die with it.
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise self._error(f"cannot be run: {cause}. {self._config.install_hint}") from None

        try:
            async with asyncio.timeout(PLUGIN_TIMEOUT):
                output, complaints = await process.communicate()
        except BaseException as error:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.communicate(), 1)
            if isinstance(error, TimeoutError):
                raise self._error(f"did not finish within {PLUGIN_TIMEOUT:g} s") from None
            raise
        if process.returncode:
            last_line = complaints.decode(errors="replace").strip().rpartition("\n")[2]
            raise self._error(f"exited with status {process.returncode}. {last_line}")
        return output

    def _error(self, problem: str) -> CredentialsError:
        return CredentialsError(f"exec plugin {self._config.command} {problem}")


def _cluster_info(cluster: Cluster, endpoint: Endpoint) -> dict[str, Any]:
    extensions = {str(item.get("name")): item.get("extension") for item in cluster.extensions}
    info = {
        "server": endpoint.url,
        "certificate-authority-data": base64.b64encode(endpoint.authority).decode(),
        "insecure-skip-tls-verify": not endpoint.verify,
        "tls-server-name": endpoint.server_name,
        "proxy-url": cluster.proxy_url,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return {key: value for key, value in info.items() if value}


log = logging.getLogger(__name__)

RENEW_AHEAD = 60.0  # Seconds before expiry, or half the lifetime if that is less.
PLUGIN_PAUSE = 1.0  # Between runs of a plugin that fails, or whose answers are no use.


@dataclass(frozen=True, slots=True, repr=False)
class Identity:
    """What one request presents. Two are equal if the server could not tell them apart."""

    authorization: str
    certificate: bytes
    tls: ssl.SSLContext = field(compare=False)


class FileIdentity:
    """From the kubeconfig and the files that it names.

    They are small, so every request reads them: no clock or inode can then hide a rotation.
    """

    def __init__(self, endpoint: Endpoint, user: User, fixed_authorization: str) -> None:
        self._endpoint = endpoint
        self._user = user
        self._fixed_authorization = fixed_authorization
        self._complaint = ""
        self._identity = self._read(None)

    async def current(self) -> Identity:
        try:
            self._identity = self._read(self._identity)
            self._complaint = ""
        except CredentialsError as error:
            # Probably half way through a rotation, and what we have may well still work.
            if str(error) != self._complaint:
                self._complaint = str(error)
                log.warning("keeping the previous credentials: %s", error)
        return self._identity

    async def renew(self, rejected: Identity) -> Identity:
        return await self.current()

    def _read(self, previous: Identity | None) -> Identity:
        user = self._user
        authorization = self._fixed_authorization
        if user.token_file:
            authorization = bearer(decode_text(file_or_data("tokenFile", user.token_file)))
        certificate = file_or_data(
            "client-certificate", user.client_certificate, user.client_certificate_data
        )
        if previous and previous.certificate == certificate:
            # Connections are pooled by context, so a new one would discard them.
            return Identity(authorization, certificate, previous.tls)
        key = file_or_data("client-key", user.client_key, user.client_key_data)
        return Identity(authorization, certificate, self._endpoint.tls(certificate, key))


class PluginIdentity:
    """From an exec plugin, of which one run at a time serves every caller."""

    def __init__(
        self, endpoint: Endpoint, plugin: Plugin, files: FileIdentity, tasks: Supervisor
    ) -> None:
        self._tasks = tasks
        self._endpoint = endpoint
        self._plugin = plugin
        self._files = files  # A client certificate may accompany the plugin's token.
        self._issued: Identity | None = None
        self._run: asyncio.Task[Identity | CredentialsError] | None = None
        self._renew_at = self._expires_at = math.inf  # By the wall clock, as the plugin's are.
        self._paused_until = 0.0

    async def current(self) -> Identity:
        wall = time.time()
        if self._issued is None or wall >= self._expires_at:
            return await self._outcome()
        if wall >= self._renew_at:
            self._start()
        return await self._with_files(self._issued)

    async def renew(self, rejected: Identity) -> Identity:
        if self._issued and (identity := await self._with_files(self._issued)) != rejected:
            return identity  # Another request met the 401 first.
        return await self._outcome()

    async def _outcome(self) -> Identity:
        outcome = await asyncio.shield(self._start())
        if isinstance(outcome, CredentialsError):
            raise CredentialsError(str(outcome))
        return await self._with_files(outcome)

    async def _with_files(self, issued: Identity) -> Identity:
        if issued.certificate:
            return issued
        files = await self._files.current()
        return Identity(issued.authorization, files.certificate, files.tls)

    def _start(self) -> asyncio.Task[Identity | CredentialsError]:
        """Return the run in progress, the last one during a pause, or else a new one."""
        if self._run is None or (self._run.done() and now() >= self._paused_until):
            self._run = self._tasks.spawn(self._issue(), "exec plugin")
        return self._run

    async def _issue(self) -> Identity | CredentialsError:
        is_renewal = self._issued is not None
        try:
            answer = await self._plugin.run()
            certificate = answer.client_certificate_data.encode()
            if certificate:
                tls = self._endpoint.tls(certificate, answer.client_key_data.encode())
            else:
                tls = (await self._files.current()).tls
            self._issued = Identity(answer.token and bearer(answer.token), certificate, tls)
        except CredentialsError as error:
            if is_renewal:
                log.warning("cannot renew credentials: %s", error)
            return error
        finally:
            if is_renewal:
                self._paused_until = now() + PLUGIN_PAUSE

        expiry = answer.expiration_timestamp
        self._expires_at = expiry.timestamp() if expiry else math.inf
        self._renew_at = self._expires_at - min(RENEW_AHEAD, (self._expires_at - time.time()) / 2)
        return self._issued


def bearer(token: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise CredentialsError("the token must be one line of ASCII text")
    return f"Bearer {token}"


def impersonation(user: User) -> list[tuple[str, str]]:
    """The headers for `as` and its companions."""
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if user.as_user:
        headers.append(("Impersonate-User", user.as_user))
    elif headers:
        raise CredentialsError("as-uid, as-groups and as-user-extra need a user in `as`")
    if not all(value.isprintable() for _, value in headers):
        raise CredentialsError("a name to impersonate holds control characters")
    return headers
