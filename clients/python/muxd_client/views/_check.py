"""Finds what muxd would refuse a view for on any cluster. Tests hold this to muxd's own rules."""

import inspect
import re

from muxd_client._errors import ConfigError
from muxd_client._query import Selection
from muxd_client.views import _fields, _labels

_LABEL = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_FORMS = {
    "group": (
        r"(?=.{1,253}$)[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)+",
        "a domain name with a dot",
    ),
    "version": (_LABEL, "a lower-case name such as v1"),
    "plural": (_LABEL, "a lower-case name"),
    "kind": (r"[A-Z][A-Za-z0-9]{0,62}", "a name that begins with a capital"),
    "code_version": (r"(?s).{1,200}", "a string of 1 to 200 characters"),
    "selectable field": (r"\w{1,63}(\.\w{1,63}){0,7}", "a path such as status.phase"),
    "resource": (r"(?s).+", "a resource's name"),
    "namespace": (r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "a namespace's name"),
}
_EVENTS = ("events", "events.events.k8s.io")


def require(holds: object, why: str) -> None:
    if not holds:
        raise ConfigError(why)


def require_form(what: str, text: object) -> None:
    pattern, expected = _FORMS[what]
    fits = isinstance(text, str) and re.fullmatch(pattern, text, re.ASCII)
    require(fits, f"a view's {what} must be {expected}, not {text!r:.80}")


def require_function(what: str, function: object, *parameters: str) -> None:
    wanted = f"{what} must be a function of ({', '.join(parameters)})"
    if not callable(function):
        raise ConfigError(f"{wanted}, not {function!r:.80}")
    waits = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    require(not waits, f"{what} cannot be async: a view's functions are pure")
    try:
        inspect.signature(function, follow_wrapped=False).bind(*parameters)
    except TypeError as error:
        raise ConfigError(f"{wanted}: {error}") from None
    except ValueError:
        pass  # Some built-in functions have no signature.


def require_inputs(view: str, selections: list[object]) -> None:
    """Only the cluster knows which other spellings mean the same resource."""
    seen = set()
    for given in selections:
        selection = Selection(given) if isinstance(given, str) else given
        if not isinstance(selection, Selection):
            raise ConfigError(f"an input must be a resource or a Selection, not {given!r:.80}")
        require_form("resource", resource := selection.resource)
        name = f"{resource!r:.80}"
        require(resource not in seen, f"{name} is named twice among the primary and the inputs")
        require(resource != view, f"{name} cannot be an input of itself")
        require(resource not in _EVENTS, f"{name} cannot be an input: Events share revisions")
        seen.add(resource)
        for namespace in selection.namespaces:
            require_form("namespace", namespace)
        labels, fields = selection.label_selector or "", selection.field_selector or ""
        are_text = isinstance(labels, str) and isinstance(fields, str)
        require(are_text, f"the selectors of {name} must be strings")
        try:
            _labels.parse(labels)
            _fields.parse(resource, fields)
        except ValueError as error:
            raise ConfigError(f"{name}: {error!s:.200}") from None
