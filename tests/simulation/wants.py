"""What a client asks for, with a notion of matching that owes nothing to the core's."""

from typing import NamedTuple

from muxd.api import request
from muxd.api.record import Record
from muxd.api.request import Filter
from muxd.api.selectors import FieldSelector, LabelSelector


class Selection(NamedTuple):
    resource: str
    namespace: str = ""
    tier: str = ""
    name: str = ""

    def matches(self, record: Record | None) -> bool:
        return (
            record is not None
            and self.namespace in ("", record.namespace)
            and self.tier in ("", record.labels.get("tier"))
            and self.name in ("", record.name)
        )

    def filter(self) -> Filter:
        labels = LabelSelector.parse(self.tier and f"tier={self.tier}")
        fields = FieldSelector.parse(self.name and f"metadata.name={self.name}")
        return Filter(self.resource, self.namespace, labels, fields)


class Wants(NamedTuple):
    selections: tuple[Selection, ...]  # Sorted, as a feed's lanes are.
    ordered: bool = True

    def request(self) -> tuple[list[request.Selection], request.Order]:
        namespaces: dict[Selection, tuple[str, ...]] = {}
        for selection in self.selections:
            whole = selection._replace(namespace="")
            namespaces[whole] = (*namespaces.get(whole, ()), selection.namespace)
        selections = [
            request.Selection(s.resource, tuple(filter(None, named)), *s.filter().spelling[2:])
            for s, named in namespaces.items()
        ]
        return selections, request.Order.DEFAULT if self.ordered else request.Order.SOURCE
