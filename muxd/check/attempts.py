"""What came of the writes that put a server to the test."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from muxd.api.upstream import UpstreamError
from muxd.check.answers import Event, Item, Watch

# The checker's own annotations or labels. Controllers may write all else, so only these count.
Marks = dict[str, str]

# These say nothing about a write: the server lacks the feature, forbids it, or is away.
_NO_VERDICT = (0, 401, 403, 405, 415, 429, 502, 503, 504)


def is_telling(error: UpstreamError | None) -> bool:
    return error is None or error.status not in _NO_VERDICT


class Step(StrEnum):
    MERGE = "a merge patch"
    MERGE_NULL = "a merge patch that removes a key"
    JSON = "a JSON patch"
    JSON_TEST = "a JSON patch that tests the resourceVersion just read"
    JSON_FALSE_TEST = "a JSON patch with a false test"
    APPLY = "an apply"
    APPLY_LESS = "an apply that leaves out a key that it had set"
    APPLY_NEW = "an apply of a new object"
    UPDATE = "an update with the current resourceVersion"
    STALE_UPDATE = "an update with a stale resourceVersion"
    STALE_PATCH = "a patch with a stale resourceVersion"
    WRONG_UPDATE = "an update with a wrong UID"
    STALE_DELETE = "a delete with a stale resourceVersion"
    WRONG_DELETE = "a delete with a wrong UID"
    DELETE = "a delete with current preconditions"


class Breach(NamedTuple):
    condition: str
    verb: str
    control: Step  # Unless this works, a refusal says nothing about the condition.


# The writes that have to get 409.
FORBIDDEN = {
    Step.STALE_UPDATE: Breach("a stale resourceVersion", "update", Step.UPDATE),
    Step.STALE_PATCH: Breach("a stale resourceVersion", "patch", Step.MERGE),
    Step.STALE_DELETE: Breach("a stale resourceVersion", "delete", Step.DELETE),
    Step.WRONG_UPDATE: Breach("a wrong UID", "update", Step.UPDATE),
    Step.WRONG_DELETE: Breach("a wrong UID", "delete", Step.DELETE),
}


@dataclass(frozen=True, slots=True)
class Attempt:
    """One write. A state is None where the object is absent, or being deleted."""

    step: Step
    error: UpstreamError | None
    before: Marks | None
    wanted: Marks | None
    after: Marks | None  # By GET.
    answer: Marks | None = None  # None if it had no object.

    @property
    def status(self) -> int:
        return self.error.status if self.error else 200

    @property
    def worked(self) -> bool:
        return not self.error and self.after == self.wanted and self.answer in (None, self.wanted)

    @property
    def outcome(self) -> str:
        """How it went wrong, in words that are equal for writes that went wrong alike."""
        if self.error:
            anyway = "" if self.after == self.before else ", but takes effect"
            return f"gets {self.status}{anyway}"
        if self.after == self.before:
            return "is accepted, but has no effect"
        if self.after == self.wanted:
            return "is answered with another state than it wrote"
        if (self.before or {}).keys() & (self.wanted or {}).keys() - (self.after or {}).keys():
            return "drops what it does not name"
        return "has another effect than was asked for"

    def __str__(self) -> str:
        answer = f"got {self.error}" if self.error else "was accepted"
        if self.answer not in (None, self.after):
            answer += f" with {_shown(self.answer)}"
        if self.error and self.before is None:
            return f"{self.step} {answer}"
        if self.after == self.before:
            return f"{self.step} {answer}, and a GET then showed no change"
        return f"{self.step} {answer}, and turned {_shown(self.before)} into {_shown(self.after)}"


@dataclass
class Attempts:
    made: dict[Step, Attempt] = field(default_factory=dict)  # Only those that tell something.
    obstacles: dict[Step, str] = field(default_factory=dict)
    reads_lag: bool = False

    def worked(self, step: Step) -> bool:
        return step in self.made and self.made[step].worked

    def why_not(self, step: Step) -> str:
        return f"{step} could not be tried: {self.obstacles.get(step, 'time ran out')}"


@dataclass
class Deletion:
    """One object is deleted and then another created, with watches from just before."""

    obstacle: str = "time ran out"  # Empty once all that is due has had its time.
    item: Item | None = None
    sequel: str = ""  # The key of the one created.
    witness: Watch | None = None  # Open throughout.
    resumes: list[Watch] = field(default_factory=list)  # Opened after each of the two writes.
    onward: dict[str, Watch] = field(default_factory=dict)  # From each DELETED, by its version.

    def told(self, watch: Watch) -> Event | None:
        events = watch.by_key.get(self.item.key, ()) if self.item else ()
        return next((event for event in events if event.type == "DELETED"), None)


def _shown(state: Marks | None) -> str:
    if state is None:
        return "no object"
    return "{" + ", ".join(f"{key}={value}" for key, value in sorted(state.items())) + "}"
