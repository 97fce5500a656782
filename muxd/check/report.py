"""What the checks found."""

from typing import Literal, NamedTuple

from msgspec import Struct

Status = Literal["passed", "failed", "skipped"]


class Verdict(NamedTuple):
    status: Status
    evidence: str  # Or why there is none.
    cause: str = ""
    explains: tuple[str, ...] = ()  # The checks whose failures this fault accounts for.
    uncertain: bool = False


def passed(evidence: str) -> Verdict:
    return Verdict("passed", evidence)


def failed(cause: str, evidence: str, *explains: str) -> Verdict:
    return Verdict("failed", evidence, cause, explains)


def unclear(symptom: str, whether: str, evidence: str, *explains: str) -> Verdict:
    """A failure that looks the same from outside for several faults."""
    cause = f"{symptom}; cannot tell whether {whether}"
    return Verdict("failed", evidence, cause, explains, uncertain=True)


def skipped(reason: str) -> Verdict:
    return Verdict("skipped", reason)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("ch") else "s")


class Result(Struct, kw_only=True, omit_defaults=True):
    name: str
    status: Status
    cause: str = ""  # Only of a failure.
    uncertain: bool = False  # The cause is one of several, and says so.
    caused_by: str = ""  # Of a skip: it would fail, but only through that check's fault.
    evidence: str
    consequence: str  # What a client suffers on a server that fails this check.


class Report(Struct, kw_only=True):
    server: str
    resource: str
    namespace: str
    wrote: bool
    checks: list[Result]
    notes: list[str]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.checks if result.status == "failed"]
