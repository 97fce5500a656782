"""Content negotiation. From memory, muxd has JSON: whole objects, or their metadata."""

import functools

from muxd.api.resource import Resource
from muxd.shim.render import Form
from muxd.shim.status import AskUpstream, StatusError
from muxd.shim.table import TableForm

# Upstream takes application/* for a custom resource only, so that is left to it.
_JSON = ("application/json", "*/*")


@functools.lru_cache(maxsize=128)  # So that a crowd of watchers shares one form.
def negotiate(resource: Resource, accept: str, include: str, *, of_list: bool) -> Form:
    """Follows the client's best JSON choice, passing over protobuf and the like."""
    metadata = ("PartialObjectMetadata" + "List" * of_list, "meta.k8s.io", "v1")
    for media_type, params in _clauses(accept or "*/*"):
        conversion = tuple(params.get(key) for key in ("as", "g", "v"))
        if media_type in _JSON and "sv" not in params and params.get("stream", "watch") == "watch":
            if conversion in ((None, None, None), metadata):
                return Form(resource, conversion == metadata, "protobuf" in accept)
            if conversion == ("Table", "meta.k8s.io", "v1") and resource.derived:
                return TableForm(resource, metadata_only=False, include=include or "Metadata")
        # Upstream has these, and whoever puts YAML first wants to read it.
        if media_type in (*_JSON, "application/yaml") and not resource.derived:
            break
    raise AskUpstream(StatusError(406, "only application/json is available", {}))


def accepts_gzip(accept_encoding: str) -> bool:
    return any(token.strip() == "gzip" for token in accept_encoding.split(","))


def _clauses(accept: str) -> list[tuple[str, dict[str, str]]]:
    """Most wanted first: by quality, and then with wildcards last."""
    clauses = []
    for clause in accept.split(","):
        media_type, *rest = (part.strip() for part in clause.split(";"))
        params = {key.strip(): value.strip() for key, _, value in (p.partition("=") for p in rest)}
        clauses.append((media_type, params))
    return sorted(clauses, key=lambda clause: (-_quality(clause[1]), clause[0].count("*")))


def _quality(params: dict[str, str]) -> float:
    try:
        return float(params.get("q", 1))
    except ValueError:
        return 0
