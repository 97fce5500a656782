"""A view from one function."""

from collections.abc import Callable, Sequence

from muxd_client._query import Selection
from muxd_client.views._check import require_function
from muxd_client.views._definition import Manifest, Related, ViewDefinition

ERROR_ANNOTATION = "views.muxd.example/error"
# The error's own text may quote what the function was meant to leave out, such as a Secret's data.
_ERROR = "this object could not be derived"


def one_to_one(
    function: Callable[[Manifest], Manifest],
    *,
    group: str,
    version: str,
    plural: str,
    kind: str,
    code_version: str,
    primary: Selection | str,
    cluster_scoped: bool = False,
    writable: bool = False,
    selectable_fields: Sequence[str] = (),
) -> ViewDefinition:
    """The view that has one output for each selected primary, with its name and namespace.

    The function may leave those out. If it gives others, or fails, the output has only them, the
    primary's labels and `ERROR_ANNOTATION`. Set `cluster_scoped` if the primary is.
    """
    require_function("a one-to-one view's function", function, "primary")

    def identity(primary: Manifest) -> dict[str, str]:
        metadata = primary["metadata"]
        if bool(metadata.get("namespace")) == cluster_scoped:
            raise ValueError(f"this primary needs a view with cluster_scoped={not cluster_scoped}")
        return {key: metadata[key] for key in ("name", "namespace") if metadata.get(key)}

    def build(primary: Manifest, _: Related) -> list[Manifest]:
        own = identity(primary)  # First, since the function may change its argument.
        output = function(primary)
        if not isinstance(output, dict):
            raise TypeError(f"return one object as a dict, not {type(output).__name__}")
        metadata = output.get("metadata") or {}
        for key, value in own.items():
            if (metadata.get(key) or value) != value:
                raise ValueError(f"the output's {key} is not its primary's")
        return [output | {"metadata": metadata | own}]

    def on_error(primary: Manifest, _: str) -> list[Manifest]:
        metadata: Manifest = {**identity(primary), "annotations": {ERROR_ANNOTATION: _ERROR}}
        if labels := primary["metadata"].get("labels"):
            metadata["labels"] = labels
        return [{"metadata": metadata}]

    return ViewDefinition(
        group=group,
        version=version,
        plural=plural,
        kind=kind,
        cluster_scoped=cluster_scoped,
        code_version=code_version,
        primary=primary,
        build=build,
        on_error=on_error,
        writable=writable,
        selectable_fields=selectable_fields,
    )
