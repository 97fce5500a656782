"""Failures, in the form that kube-apiserver reports them."""

from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web

from muxd.sim.resources import ResourceType

# Elsewhere the reason is HTTP's own phrase without its spaces.
_REASONS = {410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout"}


class StatusError(Exception):
    def __init__(self, code: int, message: str, *, reason: str = "", **details: Any) -> None:
        super().__init__(message)
        self.status: dict[str, Any] = {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": message,
            "reason": reason or _REASONS.get(code) or HTTPStatus(code).phrase.replace(" ", ""),
            "code": code,
        }
        if details := {key: value for key, value in details.items() if value}:
            self.status["details"] = details

    def response(self) -> web.Response:
        response = json_response(self.status, status=self.status["code"])
        if seconds := self.status.get("details", {}).get("retryAfterSeconds"):
            response.headers["Retry-After"] = str(seconds)
        return response


def json_response(body: object, *, status: int = 200) -> web.Response:
    """Bytes are taken to be JSON already."""
    encoded = body if isinstance(body, bytes) else msgspec.json.encode(body)
    return web.Response(body=encoded, status=status, content_type="application/json")


def no_such_path() -> StatusError:
    return StatusError(404, "the server could not find the requested resource")


def object_error(
    code: int, resource: ResourceType, name: str, problem: str, *, reason: str = ""
) -> StatusError:
    message = f'{resource.name} "{name}" {problem}'
    return StatusError(
        code, message, reason=reason, name=name, group=resource.group, kind=resource.plural
    )


def too_old(revision: int, oldest: int) -> StatusError:
    return StatusError(410, f"too old resource version: {revision} ({oldest})")


def too_large(revision: int, current: int) -> StatusError:
    return StatusError(
        504,
        f"Timeout: Too large resource version: {revision}, current: {current}",
        causes=[{"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}],
        retryAfterSeconds=1,
    )


def invalid_option(field: str, problem: str, cause: str = "FieldValueForbidden") -> StatusError:
    return StatusError(
        422,
        f'ListOptions.meta.k8s.io "" is invalid: {field}: {problem}',
        group="meta.k8s.io",
        kind="ListOptions",
        causes=[{"reason": cause, "message": problem, "field": field}],
    )
