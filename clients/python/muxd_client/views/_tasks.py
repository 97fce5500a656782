"""Answers muxd's tasks by calling a view's functions. It does no I/O."""

import json
import logging
from collections.abc import Iterator, Sequence

from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.views._definition import Lookup, Output, Outputs, Related, ViewDefinition

log = logging.getLogger("muxd_client.views")

_MESSAGE_BYTES = 1 << 20
_MAX_RESULT_BYTES = 30 << 20  # With the rest of its message, it must fit muxd's 32 MiB.
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode


def answers(view: ViewDefinition, response: pb.DeriveResponse) -> Iterator[pb.DeriveRequest]:
    """The results of a message's tasks, in messages of about 1 MiB."""
    objects, request, size = list(response.objects), pb.DeriveRequest(), 0
    for task in response.tasks:
        request.results.append(result := answer(view, task, objects))
        if (size := size + result.ByteSize()) >= _MESSAGE_BYTES:
            yield request
            request, size = pb.DeriveRequest(), 0
    if request.results:
        yield request


def answer(view: ViewDefinition, task: pb.Task, objects: Sequence[bytes]) -> pb.TaskResult:
    try:
        result = _call(view, task, objects)
        if result.ByteSize() > _MAX_RESULT_BYTES:
            raise ValueError(f"the outputs are larger than {_MAX_RESULT_BYTES >> 20} MiB")
    except Exception as error:
        # muxd reports each problem once, where this would repeat with every rebuild.
        log.debug("%s: a function failed", view.name, exc_info=True)
        text = f"{type(error).__name__}: {error}"[:4096]
        result = pb.TaskResult(error=text.encode(errors="replace").decode())
    result.id = task.id
    return result


def _call(view: ViewDefinition, task: pb.Task, objects: Sequence[bytes]) -> pb.TaskResult:
    primary = json.loads(objects[task.primary])
    match task.type:
        case pb.TASK_TYPE_RELATED:
            return pb.TaskResult(lookups=[_lookup(lookup) for lookup in view.related(primary)])
        case pb.TASK_TYPE_BUILD:
            found = [(f.input, [objects[i] for i in f.objects]) for f in task.related]
            return _outputs(view.build(primary, Related(found, task.absent_inputs)))
        case pb.TASK_TYPE_ON_ERROR:
            return _outputs(view.on_error(primary, task.error))
    raise NotImplementedError(f"this client does not know tasks of type {task.type}")


def _lookup(lookup: Lookup) -> pb.Lookup:
    return pb.Lookup(
        input=lookup.input,
        namespace=lookup.namespace,
        name=lookup.name,
        label_selector=lookup.selector,
    )


def _outputs(outputs: Outputs) -> pb.TaskResult:
    if outputs is None or isinstance(outputs, dict | Output):
        raise TypeError("return a list of objects, or yield each")
    result = pb.TaskResult()
    for output in outputs:
        manifest, audience = (
            (output.object, output.audience) if isinstance(output, Output) else (output, ())
        )
        result.outputs.add(object=_encode(manifest).encode(), audience=audience)
    return result
