"""Computes a view from objects in memory, by muxd's rules, to test its functions."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from muxd_client._errors import FailedPreconditionError
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.views import _fields, _labels
from muxd_client.views._definition import Manifest, Output, ViewDefinition, encode_definition
from muxd_client.views._tasks import answer

_NAME = re.compile(r"(?!\.\.?$)[^/%\x00-\x1f]{1,253}")


@dataclass(frozen=True, slots=True)
class Evaluation:
    """Keys are "namespace/name", or the name of what is cluster-scoped."""

    outputs: dict[str, Output]
    problems: dict[str, str]  # By primary: why it went to `on_error`, or lost an output.

    @property
    def objects(self) -> dict[str, Manifest]:
        return {key: output.object for key, output in self.outputs.items()}


def evaluate(
    view: ViewDefinition, objects: Mapping[str, Iterable[Manifest]], *, absent: Collection[str] = ()
) -> Evaluation:
    """What muxd would serve, given each input's objects under its spelling in the definition.

    An object without a namespace counts as cluster-scoped. Outputs get no UID, creation time or
    resourceVersion. Raises if `on_error` fails too.
    """
    definition = encode_definition(view)
    selections = [definition.primary, *(input.selection for input in definition.inputs)]
    if unknown := set(objects) - {selection.resource for selection in selections}:
        raise ValueError(f"{min(unknown)!r} is not an input")
    if required := set(absent) - {i.selection.resource for i in definition.inputs if i.optional}:
        raise ValueError(f"{min(required)!r} is not an optional input")
    inputs: dict[str, list[Manifest]] = {
        s.resource: _select(objects.get(s.resource, ()), s) for s in selections
    } | {spelling: [] for spelling in absent}

    outputs: dict[str, Output] = {}
    owners: dict[str, str] = {}
    problems: dict[str, str] = {}
    for primary in inputs[definition.primary.resource]:
        try:
            built = _build(view, primary, inputs, absent)
        except ValueError as error:
            problems[_key(primary)] = str(error)
            built = _fall_back(view, primary, str(error))
        for key, output in built.items():
            outputs.setdefault(key, output)
            if (owner := owners.setdefault(key, _key(primary))) != _key(primary):
                lost = f"its output {key!r} is also claimed by {owner}, which has it"
                problems.setdefault(_key(primary), lost)
    return Evaluation(dict(sorted(outputs.items())), problems)


def _build(
    view: ViewDefinition,
    primary: Manifest,
    inputs: Mapping[str, list[Manifest]],
    absent: Collection[str],
) -> dict[str, Output]:
    task, objects = pb.Task(type=pb.TASK_TYPE_BUILD, absent_inputs=absent), [primary]
    for lookup in _run(view, pb.Task(type=pb.TASK_TYPE_RELATED), objects).lookups:
        if lookup.input not in inputs:
            raise ValueError(f"related looks in {lookup.input!r}, which is not an input")
        namespaces = [lookup.namespace] if lookup.namespace else []
        wanted = pb.Selection(namespaces=namespaces, label_selector=lookup.label_selector)
        found = _select(inputs[lookup.input], wanted, lookup.name)
        task.related.add(input=lookup.input, objects=range(len(objects), len(objects) + len(found)))
        objects += found
    return _read(view, primary, _run(view, task, objects))


def _fall_back(view: ViewDefinition, primary: Manifest, why: str) -> dict[str, Output]:
    task = pb.Task(type=pb.TASK_TYPE_ON_ERROR, error=why)
    try:
        return _read(view, primary, _run(view, task, [primary]))
    except ValueError as error:
        raise FailedPreconditionError(f"on_error failed for {_key(primary)}: {error}") from None


def _run(view: ViewDefinition, task: pb.Task, objects: Sequence[Manifest]) -> pb.TaskResult:
    """Through the worker's own code, so that what cannot be sent fails here too."""
    result = answer(view, task, [json.dumps(manifest).encode() for manifest in objects])
    if result.error:
        raise ValueError(result.error)
    return result


def _read(view: ViewDefinition, primary: Manifest, result: pb.TaskResult) -> dict[str, Output]:
    outputs: dict[str, Output] = {}
    for output in result.outputs:
        manifest = json.loads(output.object)
        metadata = manifest.get("metadata") if isinstance(manifest, dict) else None
        name = metadata.get("name") if isinstance(metadata, dict) else None
        if not (metadata and isinstance(name, str) and _NAME.fullmatch(name)):
            raise ValueError("an output is unusable: it has no valid name")
        texts = [*(metadata.get("labels") or {}).values()]
        texts += (metadata.get("annotations") or {}).values()
        if not all(isinstance(text, str) for text in texts):
            raise ValueError(f"an output is unusable: {name!r} has a label that is no string")
        namespace = metadata.pop("namespace", "") or primary["metadata"].get("namespace")
        if not view.cluster_scoped:
            if not namespace:
                raise ValueError(f"an output is unusable: {name!r} has no valid namespace")
            metadata["namespace"] = namespace
        manifest |= {"apiVersion": f"{view.group}/{view.version}", "kind": view.kind}
        if (key := _key(manifest)) in outputs:
            raise ValueError(f"two outputs are named {key!r}")
        outputs[key] = Output(manifest, output.audience)
    return outputs


def _select(objects: Iterable[Manifest], selection: pb.Selection, name: str = "") -> list[Manifest]:
    labels_match = _labels.parse(selection.label_selector)
    fields_match = _fields.parse(selection.resource, selection.field_selector)

    def wanted(manifest: Manifest) -> bool:
        metadata = manifest["metadata"]
        namespace = metadata.get("namespace")
        return (
            (not selection.namespaces or not namespace or namespace in selection.namespaces)
            and name in ("", metadata["name"])
            and labels_match(metadata.get("labels") or {})
            and fields_match(manifest)
        )

    return sorted(filter(wanted, objects), key=_key)


def _key(manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
