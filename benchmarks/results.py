"""Results as a JSON file, to which partial runs can add."""

import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

PUBLISHED = Path(__file__).with_name("results.json")


class Result(msgspec.Struct):
    """Of one case."""

    samples: dict[str, list[float]]
    seconds: float  # Set-up included.
    load_average: float  # When it began.
    machine: str


def machine() -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return f"{os.cpu_count()} CPUs ({''.join(model) or 'unknown'}), {memory} GiB, {system}"


def read(file: Path) -> dict[str, Result]:
    return msgspec.json.decode(file.read_bytes(), type=dict[str, Result])


def write(file: Path, results: Mapping[str, Result]) -> None:
    document = msgspec.json.format(msgspec.json.encode(results)).decode()
    # A line for each figure, so that two runs can be compared with diff.
    numbers = re.compile(r"\[\n([^\]]*)\]")
    file.write_text(numbers.sub(lambda found: f"[{' '.join(found[1].split())}]", document) + "\n")


def update(file: Path, case: str, result: Result | None) -> None:
    """None removes the case's old result, which would pass for that of the run that failed."""
    results = read(file) if file.exists() else {}
    if result:
        results[case] = result
    else:
        results.pop(case, None)
    write(file, results)
