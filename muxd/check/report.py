"""What the checks found."""

from typing import Literal, NamedTuple

from msgspec import Struct

Status = Literal["passed", "failed", "skipped"]


class Verdict(NamedTuple):
    status: Status
    evidence: str  # Or why there is none.
    cause: str = ""


def passed(evidence: str) -> Verdict:
    return Verdict("passed", evidence)


def failed(cause: str, evidence: str) -> Verdict:
    return Verdict("failed", evidence, cause)


def skipped(reason: str) -> Verdict:
    return Verdict("skipped", reason)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("ch") else "s")


class Result(Struct, kw_only=True, omit_defaults=True):
    name: str
    status: Status
    cause: str = ""  # Only of a failure.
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
