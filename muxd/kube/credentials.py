"""Finding the cluster, and the credentials for it.

kubernetes-asyncio supplies the settings that never change. It reads files once and copies inline
keys to disk, so whatever rotates or is a key is left to `identity`. It is imported late because
it brings every API model with it, which commands that need no cluster should not wait for.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from muxd.aio.tasks import Supervisor
from muxd.api.upstream import CredentialsError
from muxd.kube.endpoint import Endpoint, parse_url, proxy_from_environment
from muxd.kube.kubeconfig import BadFile, Choice, Cluster, User, choose, file_or_data
from muxd.kube.signin import FileIdentity, Plugin, PluginIdentity, bearer, impersonation

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True, slots=True)
class Credentials:
    """`endpoint` alone reaches and verifies the server. The rest is muxd's own identity."""

    origin: str  # Where these came from, for people.
    endpoint: Endpoint
    identity: FileIdentity | PluginIdentity = field(repr=False)
    impersonation: list[tuple[str, str]]

    @classmethod
    async def load(
        cls, path: Path | None = None, context: str | None = None, tasks: Supervisor | None = None
    ) -> Self:
        """Use the given file and no other. Else $KUBECONFIG, the Pod's account, ~/.kube/config."""
        paths = [path] if path else _default_paths(context)
        origin = f"kubeconfig {os.pathsep.join(map(str, paths))}" if paths else "service account"
        try:
            choice = choose(paths, context) if paths else _in_cluster()
            return await cls._of(choice, origin, tasks or Supervisor())
        except BadFile:
            raise
        except CredentialsError as error:
            raise CredentialsError(f"{origin}: {error}") from None

    @classmethod
    async def _of(cls, choice: Choice, origin: str, tasks: Supervisor) -> Self:
        user = choice.user
        endpoint, authorization = await _fixed_settings(choice.cluster, user)
        headers = impersonation(user)
        files = FileIdentity(endpoint, user, authorization)
        if user.exec is None or authorization or user.token_file:  # As in kubectl, a token wins.
            return cls(origin, endpoint, files, headers)
        plugin = Plugin(user.exec, choice.cluster, endpoint)
        identity = PluginIdentity(endpoint, plugin, files, tasks)
        await identity.current()  # A plugin that cannot work is best reported at the start.
        return cls(origin, endpoint, identity, headers)


def _default_paths(context: str | None) -> list[Path]:
    """Return the kubeconfigs to merge, or none to use the service account."""
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    if listed:
        # Missing files are skipped, unless all are: another cluster would be a bad surprise.
        return [path for path in listed if os.access(path, os.F_OK)] or listed
    try:
        personal = Path.home() / ".kube" / "config"
    except RuntimeError:  # A container's user may have no home.
        personal = Path("~/.kube/config")
    in_pod = os.environ.get("KUBERNETES_SERVICE_HOST") and not context
    has_token = os.access(SERVICE_ACCOUNT / "token", os.F_OK)
    # A Pod with neither should hear about its missing token, not about a home directory.
    return [] if in_pod and (has_token or not os.access(personal, os.F_OK)) else [personal]


def _in_cluster() -> Choice:
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import ConfigException
    from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader

    token, authority = str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt")
    settings = Configuration()
    try:
        InClusterConfigLoader(token, authority, try_refresh_token=False).load_and_set(settings)
    except (ConfigException, OSError, UnicodeError) as error:
        raise CredentialsError(f"cannot use {SERVICE_ACCOUNT}: {error}") from None
    return Choice(Cluster(str(settings.host), authority), User(token_file=token))


async def _fixed_settings(cluster: Cluster, user: User) -> tuple[Endpoint, str]:
    """Return the endpoint, and the Authorization header if the kubeconfig itself holds one."""
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import load_kube_config_from_dict

    url = parse_url("server", cluster.server)
    if cluster.proxy_url:
        parse_url("proxy-url", cluster.proxy_url)
    if cluster.tls_server_name.startswith("."):  # For ".", aiohttp would check no name at all.
        raise CredentialsError("tls-server-name is not a host name")
    authority = file_or_data(
        "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data
    )
    if authority and cluster.insecure_skip_tls_verify:
        raise CredentialsError("certificate-authority contradicts insecure-skip-tls-verify")

    login = {}
    if token := _fixed_token(user):
        login = {"token": bearer(token).removeprefix("Bearer ")}
    elif username := user.username or unquote(url.username or ""):
        login = {"username": username, "password": user.password or unquote(url.password or "")}
    server = {
        "server": url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(),
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "tls-server-name": cluster.tls_server_name,
        "proxy-url": cluster.proxy_url,
    }
    document = {
        "clusters": [{"name": "chosen", "cluster": server}],
        "users": [{"name": "chosen", "user": login}],
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
    }
    settings = Configuration()
    await load_kube_config_from_dict(document, "chosen", settings)
    endpoint = Endpoint(
        url=str(settings.host),
        authority=authority,
        verify=settings.verify_ssl,
        server_name=settings.tls_server_name or None,
        proxy=settings.proxy or proxy_from_environment(url),
    )
    return endpoint, settings.api_key.get("BearerToken", "")


def _fixed_token(user: User) -> str:
    provider = user.auth_provider
    if provider is None:
        return user.token
    # Refreshing would spend a refresh token that we may not write back, and kubernetes-asyncio
    # would send it without verifying the issuer's certificate.
    if provider.name == "oidc" and (token := provider.config.get("id-token")):
        return str(token)
    raise CredentialsError(f"auth-provider {provider.name!r} is not supported; use an exec plugin")
