"""Errors, as the Status objects that kube-apiserver gives."""

from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web

_REASONS = {410: "Expired", 413: "RequestEntityTooLarge", 422: "Invalid", 508: "InternalError"}


class StatusError(Exception):
    def __init__(self, code: int, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.details = details

    def body(self) -> bytes:
        status = {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            # A path may hold bytes that are not UTF-8.
            "message": str(self).encode(errors="replace").decode(),
            "reason": _REASONS.get(self.code) or HTTPStatus(self.code).phrase.replace(" ", ""),
            **({} if self.details is None else {"details": self.details}),
            "code": self.code,
        }
        return msgspec.json.encode(status)

    def response(self) -> web.Response:
        body = self.body() + b"\n"
        return web.Response(status=self.code, body=body, content_type="application/json")


def no_such_path() -> StatusError:
    return StatusError(404, "the server could not find the requested resource", {})


def no_such_object(group: str, plural: str, name: str) -> StatusError:
    details = {"name": name, **({"group": group} if group else {}), "kind": plural}
    quoted = msgspec.json.encode(name).decode()
    return StatusError(404, f"{plural}{group and '.'}{group} {quoted} not found", details)


def invalid_options(causes: list[dict[str, str]]) -> StatusError:
    lines = [f"{cause['field']}: {cause['message']}" for cause in causes]
    summary = lines[0] if len(lines) == 1 else f"[{', '.join(lines)}]"
    details = {"group": "meta.k8s.io", "kind": "ListOptions", "causes": causes}
    return StatusError(422, f'ListOptions.meta.k8s.io "" is invalid: {summary}', details)
