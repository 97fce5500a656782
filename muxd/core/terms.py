"""What a filter is indexed by, and the log's index of the same."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from muxd.api.record import Record
from muxd.api.request import Filter
from muxd.core.store import NODE

if TYPE_CHECKING:
    from muxd.core.cache import Change

_MOST_VALUES = 32
_MOST_CHOICES = 8
_BLOCK = 128
# Each takes about 80 bytes a change. The one that has gone unused the longest makes way.
_MOST_DIMENSIONS = 5


class Dimension(NamedTuple):
    is_label: bool
    name: str

    def of(self, record: Record) -> str | None:
        return record.labels.get(self.name) if self.is_label else record.field(self.name)


class Term(NamedTuple):
    """Every object that a filter selects has one of these values. None stands for any at all."""

    dimension: Dimension
    values: tuple[str | None, ...]


def terms_of(filter: Filter) -> list[Term]:
    """Those that would do, the most promising first."""
    for path in ("metadata.name", NODE):
        if (value := filter.fields.exact(path)) is not None:
            return [Term(Dimension(False, path), (value,))]
    terms = [
        Term(Dimension(True, it.key), tuple(sorted(it.values)) or (None,))
        for it in filter.labels.demands[:_MOST_CHOICES]
        if len(it.values) <= _MOST_VALUES
    ]
    terms.sort(key=lambda term: term.values == (None,))
    if namespace := filter.namespace or filter.fields.exact("metadata.namespace"):
        terms.append(Term(Dimension(False, "metadata.namespace"), (namespace,)))
    return terms


class _Block:
    """By value, a bit for each of its changes that leads to that value or from it."""

    __slots__ = ("bits", "end")

    def __init__(self, end: int) -> None:
        self.bits: dict[str | None, int] = {}
        self.end = end  # The number of the first change that it has yet to look at.


class LogIndex:
    """Made only where someone resumes, and a block at a time. Those who follow find it there."""

    def __init__(self) -> None:
        self._first = 0  # The number of the log's oldest change.
        self._blocks: OrderedDict[Dimension, dict[int, _Block]] = OrderedDict()

    def drop(self, count: int) -> None:
        before, self._first = self._first, self._first + count
        for blocks in self._blocks.values():
            for number in range(before // _BLOCK, self._first // _BLOCK):
                blocks.pop(number, None)

    def search(self, changes: Sequence["Change"], start: int, term: Term) -> Iterator["Change"]:
        """Those from a position on that have the term. A few others are places to pause."""
        blocks = self._blocks.setdefault(term.dimension, {})
        self._blocks.move_to_end(term.dimension)
        if len(self._blocks) > _MOST_DIMENSIONS:
            self._blocks.popitem(last=False)
        first, value_of = self._first, term.dimension.of
        start, end = first + start, first + len(changes)
        while start < end:
            number, skipped = divmod(start, _BLOCK)
            stop = min(start - skipped + _BLOCK, end)
            if (block := blocks.get(number)) is None:
                block = blocks[number] = _Block(start - skipped)
            bits = block.bits
            for n in range(max(block.end, first), stop):
                change, bit = changes[n - first], 1 << n % _BLOCK
                for record in (change.record, change.previous):
                    if record and (value := value_of(record)) is not None:
                        bits[value] = bits.get(value, 0) | bit
                        bits[None] = bits.get(None, 0) | bit
            pause = block.end < stop or number % 8 == 0
            block.end, found = stop, pause << (stop - 1) % _BLOCK
            for value in term.values:
                found |= bits.get(value, 0)
            found >>= skipped
            while found:
                lowest = found & -found
                yield changes[start - first + lowest.bit_length() - 1]
                found ^= lowest
            start = stop
