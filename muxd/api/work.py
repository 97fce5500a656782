"""Work that grows with its input, in a form that can be done a little at a time."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import TypeVar

_T = TypeVar("_T")
_K = TypeVar("_K")
_FEW = 4096
_AT_ONCE = 256

# It yields after each small unit. It has no clock: whoever does it decides when to go on.
Work = Generator[None, None, _T]


def finish(work: Work[_T]) -> _T:
    """All at once, for what is known to be small."""
    try:
        while True:
            next(work)
    except StopIteration as done:
        result: _T = done.value
        return result


def pieces(items: Iterable[_T], size: int) -> Iterator[list[_T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


class Litter:
    """Large containers that nobody holds any more. Freeing 100,000 objects takes 50 ms."""

    def __init__(self) -> None:
        self.is_collected = False  # Otherwise each is freed on the spot, as usual.
        self._heap: deque[BigDict[object, object] | BigList[object]] = deque()

    def free(self) -> Work[None]:
        while self._heap:
            container = self._heap.popleft()
            while container:
                if isinstance(container, list):
                    del container[-_AT_ONCE:]
                else:
                    for _ in range(min(len(container), _AT_ONCE)):
                        container.popitem()
                yield


LITTER = Litter()


def _keep(container: "BigDict[object, object] | BigList[object]") -> None:
    """Python finalizes an object only once, so it goes for good when it has been emptied."""
    if len(container) > _FEW and LITTER.is_collected:
        LITTER._heap.append(container)


class BigDict(dict[_K, _T]):
    """When dropped, it becomes litter."""

    __slots__ = ()
    __del__ = _keep


class BigList(list[_T]):
    """When dropped, it becomes litter."""

    __slots__ = ()
    __del__ = _keep
