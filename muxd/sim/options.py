"""The query parameters of LIST and WATCH, refused in the ways that kube-apiserver refuses them."""

from collections.abc import Mapping

from muxd.api.selectors import FieldSelector, LabelSelector, SelectorError
from muxd.sim.request import Request, flag
from muxd.sim.resources import ResourceType
from muxd.sim.status import StatusError, invalid_option
from muxd.sim.storage import Stored

_MATCH = "resourceVersionMatch"
_INITIAL = "sendInitialEvents"


class ListOptions:
    def __init__(self, request: Request, resource: ResourceType) -> None:
        query = request.query
        self.resource_version = query.get("resourceVersion", "")
        self.match = query.get(_MATCH, "")
        self.continue_token = query.get("continue", "")
        self.limit = _integer(query, "limit")
        self.timeout = _integer(query, "timeoutSeconds")
        self.bookmarks = bool(flag(query, "allowWatchBookmarks"))
        self.send_initial_events = flag(query, _INITIAL)
        self._namespace = request.namespace
        try:
            self._labels = LabelSelector.parse(query.get("labelSelector", ""))
            self._fields = FieldSelector.parse(query.get("fieldSelector", ""))
        except SelectorError as error:
            raise StatusError(400, str(error)) from None

        if request.verb == "watch":
            self._validate_watch()
        else:
            self._validate_list()
        for term in self._fields.terms:
            if term.field not in ("metadata.name", "metadata.namespace"):
                raise StatusError(400, f"field label not supported: {term.field}")
        self.revision = parse_revision(request, resource)

    @property
    def has_selector(self) -> bool:
        return bool(self._labels or self._fields)

    def selects(self, stored: Stored) -> bool:
        if self._namespace and stored.namespace != self._namespace:
            return False
        if self._fields and not self._fields.matches(
            lambda field: stored.name if field == "metadata.name" else stored.namespace
        ):
            return False
        return self._labels.matches(stored.labels)

    def _validate_list(self) -> None:
        if self.match and not self.resource_version:
            raise invalid_option(_MATCH, "needs a resourceVersion")
        if self.match and self.continue_token:
            raise invalid_option(_MATCH, "cannot be combined with continue")
        if self.match not in ("", "Exact", "NotOlderThan"):
            raise invalid_option(_MATCH, "must be Exact or NotOlderThan", "FieldValueNotSupported")
        if self.match == "Exact" and self.resource_version == "0":
            raise invalid_option(_MATCH, "cannot be Exact for resourceVersion 0")
        if self.send_initial_events is not None:
            raise invalid_option(_INITIAL, "applies only to a watch")

    def _validate_watch(self) -> None:
        if self.send_initial_events is not None and self.match != "NotOlderThan":
            raise invalid_option(_MATCH, f"must be NotOlderThan when {_INITIAL} is given")
        if self.match and self.send_initial_events is None:
            raise invalid_option(_MATCH, f"needs {_INITIAL} on a watch")
        if self.match and self.continue_token:
            raise invalid_option(_MATCH, "cannot be combined with continue")


def parse_revision(request: Request, resource: ResourceType) -> int:
    """The revision that a request names, or 0."""
    text = request.query.get("resourceVersion", "")
    try:
        return resource.parse_revision(text)
    except ValueError:
        error = StatusError(400 if request.verb == "list" else 500, f"invalid version {text!r}")
        if request.verb != "list":
            del error.status["reason"]  # kube-apiserver lets this one escape unclassified
        raise error from None


def _integer(query: Mapping[str, str], name: str) -> int:
    try:
        return int(query.get(name, "0"))
    except ValueError:
        raise StatusError(400, f"{name} is not an integer: {query[name]!r}") from None
