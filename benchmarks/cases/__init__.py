"""Every case, in the order of the results table."""

from benchmarks.cases import (
    capacity,
    fan_out,
    fresh,
    growth,
    grpc_fan_out,
    hold,
    idle,
    ingest,
    latency,
    listing,
    memory,
    mirror,
    nodes,
    views,
)

CASES = (
    fan_out.FULL,
    fan_out.BUSY,
    capacity.CASE,
    grpc_fan_out.CASE,
    ingest.FULL,
    nodes.CASE,
    latency.CASE,
    *hold.CASES,
    fresh.CASE,
    memory.FULL,
    idle.PLAIN,
    idle.TLS,
    listing.FULL,
    *(case.needs[0] for case in growth.CASES),
    *growth.CASES,
    *mirror.CASES,
    *views.CASES,
)
