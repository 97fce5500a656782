"""One target under libFuzzer: `python -m tests.fuzz.engine TARGET [CORPUS | FILE] [FLAG...]`."""

import importlib
import sys

import atheris

if __name__ == "__main__":
    with atheris.instrument_imports(include=["muxd", "yaml"]):
        target = importlib.import_module(f"tests.fuzz.{sys.argv.pop(1)}")

    def run(data: bytes) -> None:
        target.check(data)

    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
