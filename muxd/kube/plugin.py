"""One run of an exec credential plugin.

kubernetes-asyncio's runner cannot time out, hangs on a plugin that fills stderr, and passes no
cluster information.
"""

import asyncio
import base64
import contextlib
import json
import os
import signal
from datetime import datetime
from subprocess import DEVNULL, PIPE
from typing import Annotated, Any

import msgspec

from muxd.api.upstream import CredentialsError
from muxd.kube.endpoint import Endpoint
from muxd.kube.kubeconfig import Cluster, Exec

TIMEOUT = 30.0


class Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


class Plugin:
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
            async with asyncio.timeout(TIMEOUT):
                output, complaints = await process.communicate()
        except BaseException as error:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.communicate(), 1)
            if isinstance(error, TimeoutError):
                raise self._error(f"did not finish within {TIMEOUT:g} s") from None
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
