"""Content negotiation. From memory, muxd has JSON: whole objects, or their metadata."""

from muxd.shim.options import AskUpstream

# Upstream takes application/* for a custom resource only, so that is left to it.
_JSON = ("application/json", "*/*")


def wants_metadata(accept: str, *, of_list: bool) -> bool:
    """Follows the client's best JSON choice, passing over protobuf and the like."""
    if not accept:
        return False
    metadata = ("PartialObjectMetadata" + "List" * of_list, "meta.k8s.io", "v1")
    for media_type, params in _clauses(accept):
        if media_type in _JSON:
            conversion = tuple(params.get(key) for key in ("as", "g", "v"))
            if "sv" in params or params.get("stream", "watch") != "watch":
                break
            if conversion == (None, None, None):
                return False
            if conversion == metadata:
                return True
            break
        if media_type == "application/yaml":
            break  # Whoever puts this first wants to read it.
    raise AskUpstream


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
