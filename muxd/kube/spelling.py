"""What a resource's name means, by kubectl's rules. Nothing here does I/O."""

import difflib
import re
from collections.abc import Callable, Iterator

from muxd.api.resource import BUILT_IN_GROUPS, Resource
from muxd.api.upstream import one_line
from muxd.kube.catalog import Catalog, Entry, GroupVersion

_MAX_LENGTH = 400  # A name, a version and a group, each as long as Kubernetes allows.
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_SPELLING = re.compile(rf"{_LABEL}(?:\.{_LABEL})*\.?", re.ASCII | re.IGNORECASE)
_VERSION = re.compile(r"v\d+(?:(?:alpha|beta)\d+)?")

# In order of priority: no short name can hide a real one.
_NAMES: list[Callable[[Entry], tuple[str, ...]]] = [
    lambda entry: (entry.resource.plural, entry.singular),
    lambda entry: entry.short_names,
    lambda entry: (entry.resource.kind.lower(),),
]


class ResolveError(Exception):
    """The caller named something that muxd cannot serve."""

    def __init__(self, message: str) -> None:
        super().__init__(one_line(message))


class AmbiguousResource(ResolveError):
    pass


class UnknownResource(ResolveError):
    """`placeholder` is set if the name could be that of a CRD yet to be installed."""

    def __init__(self, message: str, *, placeholder: Resource | None = None) -> None:
        super().__init__(message)
        self.placeholder = placeholder


class Spelling:
    """`name`, `name.group` or `name.version.group`, as somebody typed it."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._shown = repr(text if len(text) <= 100 else text[:100] + "...")
        if "/" in text:
            raise ResolveError(
                f"{self._shown} is not a resource: subresources and single objects cannot be named"
            )
        if len(text) > _MAX_LENGTH or not _SPELLING.fullmatch(text):
            raise ResolveError(
                f"{self._shown} is not a resource name, such as pods or deployments.apps"
            )
        self._name, _, self._qualifier = text.lower().partition(".")

    @property
    def is_qualified(self) -> bool:
        return bool(self._qualifier)

    def scope(self, catalog: Catalog) -> Catalog:
        """Every group version in which this name could be."""
        return [item for reading in self._readings(catalog) for item in reading]

    def match(self, catalog: Catalog) -> Resource | None:
        for versions in self._readings(catalog):
            for names in _NAMES:
                found = [(v, e) for v in versions for e in v.entries if self._name in names(e)]
                if found:
                    return self._choose(found)
            if self._qualifier and (
                broken := [v for v in versions if not v.confirmed and self._is_exactly(v)]
            ):
                raise broken[0].failure()  # Rather than try another group with this prefix.
        return None

    def may_mean(self, resource: Resource, catalog: Catalog) -> bool:
        """What the catalog does not show might have any short name."""
        entries = [e for v in catalog for e in v.entries if e.resource.storage == resource.storage]
        if entries and not any(self._name in names(e) for e in entries for names in _NAMES):
            return False
        groups = ("", "events.k8s.io") if resource.storage == "events" else (resource.group,)
        _, dot, rest = self._qualifier.partition(".")
        return any(g.startswith(self._qualifier) or (dot and rest in ("", g)) for g in groups)

    def unknown(self, catalog: Catalog) -> UnknownResource:
        message = f"the server has no resource {self._shown}"
        if suggestions := self._suggestions(catalog):
            message += f"; did you mean {' or '.join(suggestions)}?"
        if broken := [item.name for item in self.scope(catalog) if item.error]:
            message += f" (could not search {', '.join(broken)})"
        return UnknownResource(message, placeholder=self._placeholder(catalog))

    def _is_exactly(self, item: GroupVersion) -> bool:
        return self._qualifier in (item.group, f"{item.version}.{item.group}")

    def _readings(self, catalog: Catalog) -> Iterator[Catalog]:
        """Yield the group versions that each way of reading the qualifier selects, best first."""
        version, dot, group = self._qualifier.partition(".")
        if dot:  # `pods.v1.` names a version and leaves the group open.
            yield [v for v in catalog if v.version == version and group in ("", v.group)]
        if self._qualifier:
            yield [v for v in catalog if v.group == self._qualifier]
        yield [v for v in catalog if v.group.startswith(self._qualifier)]

    def _choose(self, found: list[tuple[GroupVersion, Entry]]) -> Resource:
        # The catalog lists the core group first, and each group's best version first.
        found = [pair for pair in found if pair[0].group in BUILT_IN_GROUPS][:1] or found
        found = [pair for pair in found if pair[0].confirmed] or found
        names = sorted({entry.resource.name for _, entry in found})
        if len(names) > 1:
            raise AmbiguousResource(f"{self._shown} is ambiguous: it could be {' or '.join(names)}")
        version, entry = found[0]
        if not version.confirmed:
            raise version.failure()
        return listable(entry)

    def _suggestions(self, catalog: Catalog) -> list[str]:
        meanings: dict[str, list[str]] = {}
        for entry in (entry for item in catalog for entry in item.entries if entry.listable):
            for name in (entry.resource.plural, entry.singular, *entry.short_names):
                meanings.setdefault(name, []).append(entry.resource.name)
        close = difflib.get_close_matches(self._name, meanings, cutoff=0.75)
        if close and close[0] == self._name:  # Only the group or version is wrong.
            del close[1:]
        return list(dict.fromkeys(full for name in close for full in meanings[name]))[:3]

    def _placeholder(self, catalog: Catalog) -> Resource | None:
        version, _, rest = self._qualifier.partition(".")
        group = rest if _VERSION.fullmatch(version) else self._qualifier
        if "." not in group or group.endswith(".") or len(group) > 253:
            return None
        # Waiting would be in vain for a Kind, in a built-in group, or for a mistaken version.
        is_kind = re.match(r"[A-Z]\w*[a-z]", self._text)
        installed = (e.resource.plural for v in catalog if v.group == group for e in v.entries)
        if is_kind or group in BUILT_IN_GROUPS or self._name in installed:
            return None
        return Resource(group=group, plural=self._name)


def listable(entry: Entry) -> Resource:
    if not entry.listable:
        raise ResolveError(f"{entry.resource.name} cannot be listed, so it cannot be served")
    return entry.resource
