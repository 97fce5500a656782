"""Generate the Python code for proto/, or with --check, fail if what is committed differs."""

import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / "clients/python/muxd_client/v1"


def generate() -> dict[Path, str]:
    with tempfile.TemporaryDirectory() as out:
        outputs = [f"--{kind}_out={out}" for kind in ("python", "pyi", "grpc_python")]
        if protoc.main(["protoc", f"-I{ROOT / 'proto'}", *outputs, "muxd/v1/muxd.proto"]):
            sys.exit("protoc failed")
        # protoc names modules after the proto package, but the client must not import the daemon.
        return {
            TARGET / file.name: file.read_text()
            .replace("from muxd.v1 import", "from muxd_client.v1 import")
            .replace("'muxd.v1.muxd_pb2'", "'muxd_client.v1.muxd_pb2'")
            for file in Path(out, "muxd/v1").iterdir()
        }


def main() -> None:
    for path, text in generate().items():
        if "--check" not in sys.argv:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path.relative_to(ROOT)} is out of date: run `make generate`")


if __name__ == "__main__":
    main()
