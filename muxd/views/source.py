"""A view's objects and log. Transports read it as they read any source."""

from collections.abc import Sequence

from muxd.core.log import History
from muxd.core.source import Source
from muxd.views.revisions import input_revision, retag, view_revision


class ViewSource(Source):
    """Its events may rest on its inputs' list proofs, so they do not make it sure."""

    derived = True

    def __init__(self, name: str, history: History) -> None:
        super().__init__(name, name, history)
        self.exclusive = False
        self.tag = 0
        self.inputs: Sequence[Source] = ()

    def align(self, revision: int) -> int:
        return retag(revision, self.tag) if revision else 0

    def is_certain(self, revision: int) -> bool:
        at = input_revision(revision)
        return revision <= self.sure or all(source.is_certain(at) for source in self.inputs)

    def advance(self, listed: int = 0) -> None:
        self.frontier = self.stream
        self.head = max(self.head, self.frontier)
        sure = view_revision(min(source.sure for source in self.inputs), self.tag)
        self.sure = max(self.sure, min(sure, self.frontier))
        self.on_advance()
