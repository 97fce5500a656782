"""Every row of every case, as a Markdown table."""

from collections.abc import Iterator, Mapping, Sequence

from benchmarks.case import Case, Row, Samples
from benchmarks.report import text
from benchmarks.results import Result

_VERDICTS = {True: "met", False: "**missed**", None: ""}


def render(cases: Sequence[Case], results: Mapping[str, Result]) -> str:
    lines = ["| Case | muxd | Peer | Target | |", "|---|---|---|---|---|"]
    for case in cases:
        if case.name not in results:
            lines.append(f"| `{case.name}` | not measured | | | |")
            continue
        for row in case.rows:
            cells = " | ".join(_cells(row, results[case.name].samples))
            lines.append(f"| `{case.name}` | {cells} |")
    return "\n".join([*lines, "", _conditions(list(results.values()))])


def peer_name(row: Row, peer: str) -> str:
    """Its label, without the closing words that it shares with muxd's."""
    theirs, ours = (text.split(figure)[0].split() for figure in (peer, row.ours))
    while ours and theirs[-1:] == [ours.pop()]:
        theirs.pop()
    return " ".join(theirs)


def _cells(row: Row, samples: Samples) -> Iterator[str]:
    def cell(label: str, figure: str) -> str:
        if figure not in samples:  # The results are older than this peer.
            return f"{label}: not measured"
        return f"{label}: {text.summary(samples[figure], text.split(figure)[1])}"

    if row.figure not in samples:  # The results are older than this row.
        yield from (cell(text.split(row.figure)[0].removeprefix("muxd "), row.figure), "", "", "")
        return
    ours = cell(text.split(row.ours)[0].removeprefix("muxd "), row.ours)
    yield "<br>".join([ours, *(cell(text.split(figure)[0], figure) for figure in row.price)])
    yield "<br>".join(cell(peer_name(row, peer), peer) for peer in row.peers)
    if row.judged:
        yield f"{text.target(row)} {row.judged}<br>measured: {text.summary(samples[row.judged])}"
    else:
        yield text.target(row)
    yield _VERDICTS[row.met(samples)]


def _conditions(results: Sequence[Result]) -> str:
    machines = "; ".join(sorted({result.machine for result in results}))
    loads = [result.load_average for result in results]
    minutes = sum(result.seconds for result in results) / 60
    return (
        f"Measured on {machines}.\nThe cases took {minutes:.0f} minutes, and began at load "
        f"averages of {min(loads):.1f} to {max(loads):.1f}."
    )
