"""Fuzzes each target in turn with atheris, and exits 1 if one breaks a property."""

import argparse
import importlib.util
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fuzz import TARGETS


def fuzz(name: str, seconds: int, directory: Path) -> bool:
    target = importlib.import_module(f"tests.fuzz.{name}")
    corpus, words, log = directory / name, directory / f"{name}.dict", directory / f"{name}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in target.WORDS)
    words.write_text("".join(f'"{word}"\n' for word in escaped))

    # libFuzzer never returns, so each target needs a process.
    command = [sys.executable, "-m", "tests.fuzz.engine", name, corpus, f"-dict={words}"]
    command += [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=60"]
    command += ["-print_final_stats=1", f"-artifact_prefix={directory / name}-"]
    before = _cpu_seconds()
    with log.open("wb") as output:
        passed = subprocess.run(command, stdout=output, stderr=output).returncode == 0
    runs = re.findall(rb"number_of_executed_units: (\d+)", log.read_bytes()) or [0]
    verdict = "passed" if passed else f"FAILED: see {log}"
    cpu = _cpu_seconds() - before
    print(f"{name:<16}{int(runs[-1]):>12,} inputs{cpu:>7.0f} s of CPU   {verdict}", flush=True)
    return passed


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=720, help="for each target; default: 720")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for corpora, logs and findings")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no target is named {min(unknown)!r}; --help lists them")
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")
    if not importlib.util.find_spec("atheris"):
        parser.error("atheris is not installed; see docs/endurance.md")
    directory = arguments.keep or Path(tempfile.mkdtemp(prefix="muxd-fuzz-"))
    results = [fuzz(name, arguments.seconds, directory) for name in arguments.targets or TARGETS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
