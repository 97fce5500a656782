"""Reading kubeconfig files, and choosing one context from them.

kubernetes-asyncio can read them too, but it quotes secrets in its errors, takes an unknown user
for an anonymous one, and lets the last file of a list set the context where kubectl takes the
first. It also imports every API model, which takes about 40 MiB.
"""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import Struct, field

from muxd.api.upstream import CredentialsError
from muxd.config.dialect import TEXT_TAGS, Loader, invalid, unseen_cause

_MAX_FILE_BYTES = 16 << 20


class BadFile(CredentialsError):
    """An error that already names the one file at fault."""


class Cluster(Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []


class Variable(Struct):
    name: str
    value: str = ""


class Exec(Struct, rename="camel"):
    api_version: str
    command: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    interactive_mode: str = ""
    provide_cluster_info: bool = False


class AuthProvider(Struct):
    name: str
    config: dict[str, Any] = {}


class User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Context(Struct):
    cluster: str = ""
    user: str = ""


class _Named(Struct):
    """An item of any of the three lists."""

    name: str = ""
    cluster: Cluster = field(default_factory=Cluster)
    user: User = field(default_factory=User)
    context: _Context = field(default_factory=_Context)


class _File(Struct, rename="kebab"):
    clusters: list[_Named] = []
    users: list[_Named] = []
    contexts: list[_Named] = []
    current_context: str = ""


@dataclass(frozen=True, slots=True)
class Choice:
    """What a context names, with every path made absolute."""

    cluster: Cluster
    user: User


def choose(paths: Sequence[Path], context: str | None) -> Choice:
    """Merge the files as kubectl does: the first to define a name, or the context, wins."""
    files = [_read(path) for path in paths]
    name = context or next((f.current_context for f in files if f.current_context), "")
    contexts = [item for file in files for item in file.contexts]
    if not contexts:
        raise CredentialsError("it is empty, or defines no contexts")
    if not name:
        raise CredentialsError(f"current-context is not set; choose one of {_names(contexts)}")

    chosen = _find("context", name, contexts).context
    cluster = _find("cluster", chosen.cluster, [item for f in files for item in f.clusters]).cluster
    if not chosen.user:
        return Choice(cluster, User())
    return Choice(cluster, _find("user", chosen.user, [i for f in files for i in f.users]).user)


def file_or_data(key: str, path: str, data: str = "") -> bytes:
    """Return a setting that is given either as a file or inline, in base64."""
    if data:
        try:
            return base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise CredentialsError(f"{key}-data is not valid base64") from None
    if not path:
        return b""
    # A key pasted where its file name belongs must not be quoted.
    shown = "(not a file name)" if "-----BEGIN" in path or "LS0tLS1CRUdJTi" in path else path
    try:
        return _read_bytes(Path(path))
    except CredentialsError as error:
        raise CredentialsError(f"{key} {shown}: {error}") from None


def decode_text(content: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that a redirection in PowerShell writes."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise CredentialsError("it is not UTF-8 or UTF-16 text") from None


def _read_bytes(path: Path, *, may_be_empty: bool = False) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CredentialsError(f"cannot be read: {error.strerror}") from None
    except ValueError:
        raise CredentialsError("cannot be read: invalid file name") from None
    if len(content) > _MAX_FILE_BYTES:
        raise CredentialsError("the file is too large")
    if not (content.strip() or may_be_empty):
        raise CredentialsError("the file is empty")
    return content


def _read(path: Path) -> _File:
    try:
        document = _parse(decode_text(_read_bytes(path, may_be_empty=True)))
        file = msgspec.convert(_without_nulls(document or {}), _File)
    except (CredentialsError, msgspec.ValidationError) as error:
        raise BadFile(f"kubeconfig {path}: {error}") from None
    except RecursionError:
        raise BadFile(f"kubeconfig {path}: it is nested too deeply") from None
    _anchor_paths(file, path.absolute().parent)
    return file


class _Loader(Loader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node.tag in TEXT_TAGS and isinstance(node, yaml.ScalarNode):
            return node.value
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError):  # PyYAML trusts a value to suit its tag.
            raise invalid("a value does not suit its tag", node.start_mark) from None


def _parse(text: str) -> object:
    try:
        return msgspec.json.decode(text)  # YAML would refuse some JSON, such as a leading tab.
    except ValueError:
        pass
    try:
        return next(yaml.load_all(text, _Loader), None)
    except (yaml.YAMLError, ValueError) as error:
        # Only the position: the parser's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        cause = unseen_cause(error)
        raise CredentialsError(f"invalid YAML{where}{cause and ': '}{cause}") from None


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _anchor_paths(file: _File, directory: Path) -> None:
    def anchor(path: str) -> str:
        return path and str(directory / path)

    for cluster in (item.cluster for item in file.clusters):
        cluster.certificate_authority = anchor(cluster.certificate_authority)
    for user in (item.user for item in file.users):
        user.token_file = anchor(user.token_file)
        user.client_certificate = anchor(user.client_certificate)
        user.client_key = anchor(user.client_key)
        if user.exec and "/" in user.exec.command:  # A bare command is looked up in PATH.
            user.exec.command = anchor(user.exec.command)


def _find(kind: str, name: str, items: list[_Named]) -> _Named:
    for item in items:
        if item.name == name:
            return item
    raise CredentialsError(f"no {kind} is named {name!r}; it has {_names(items)}")


def _names(items: list[_Named]) -> str:
    return ", ".join(sorted({repr(item.name) for item in items})) or "none"
