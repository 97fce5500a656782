#!/usr/bin/env python3
"""Expands inventories into Sandboxes, which muxd then serves to kubectl and any other client.

An inventory is a ConfigMap with the label `inventory`. Each of its keys is a sandbox, and the value
is that sandbox's phase. A node writes one object, and a watcher sees only the sandbox that changed.
A second view, made from one function, counts each inventory's sandboxes.
"""

import argparse
import contextlib
import logging
import sys
from collections import Counter
from collections.abc import Iterator

from muxd_client import MuxdError, Selection
from muxd_client.views import Manifest, ViewDefinition, Worker, one_to_one

INVENTORIES = Selection("configmaps", label_selector="inventory")


def sandboxes(inventory: Manifest) -> Iterator[Manifest]:
    for key, phase in inventory.get("data", {}).items():
        # muxd fills in the rest, and takes the namespace from the inventory.
        name = f"{inventory['metadata']['name']}-{key}"
        yield {"metadata": {"name": name}, "status": {"phase": phase}}


def on_error(inventory: Manifest, error: str) -> Iterator[Manifest]:
    """Only a name that is too long can fail, and it must not take the other sandboxes with it."""
    return (sandbox for sandbox in sandboxes(inventory) if len(sandbox["metadata"]["name"]) <= 253)


SANDBOXES = ViewDefinition(
    group="demo.example",
    version="v1",
    plural="sandboxes",
    kind="Sandbox",
    code_version="1",
    primary=INVENTORIES,
    build=lambda inventory, related: sandboxes(inventory),
    on_error=on_error,
    selectable_fields=["status.phase"],
)


def tally(inventory: Manifest) -> Manifest:
    return {"status": {"phases": Counter(inventory.get("data", {}).values())}}


TALLIES = one_to_one(
    tally,
    group="demo.example",
    version="v1",
    plural="tallies",
    kind="Tally",
    code_version="1",
    primary=INVENTORIES,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", required=True, metavar="ADDR", help="host:port or unix:PATH")
    server = parser.parse_args().server
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    try:
        with contextlib.suppress(KeyboardInterrupt):
            Worker(server, SANDBOXES, TALLIES).run()
    except MuxdError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
