"""Results as a JSON file, to which partial runs can add."""

import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec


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


def add(file: Path, results: Mapping[str, Result]) -> None:
    """Keeps what the file has of other cases."""
    merged = (read(file) if file.exists() else {}) | dict(results)
    file.write_bytes(msgspec.json.format(msgspec.json.encode(merged)) + b"\n")
