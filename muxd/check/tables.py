"""The check of lists as kubectl get asks for them: as a Table, a page at a time."""

from muxd.check.answers import Listing
from muxd.check.attempts import is_telling
from muxd.check.evidence import Evidence
from muxd.check.report import Verdict, count, failed, passed, skipped, unclear


def paged(evidence: Evidence) -> Verdict:
    if not evidence.tables:
        return skipped("time ran out before a Table came")
    table = evidence.tables[-1]
    if table.error:
        return _refused(table, evidence)
    if table.repeated:
        return failed("the pages of a Table overlap", f"{table} had {table.repeated} twice")
    if len(versions := dict.fromkeys(table.page_versions)) > 1:
        seen = f"{table} was read at {' and '.join([*versions][:2])}"
        return failed("the pages of a Table come from different revisions", seen)
    if lack := _lack(table, evidence):
        return _why_short(table, lack, evidence)

    lasting, limit = sum(1 for _ in evidence.lasting()), int(table.query["limit"])
    if not _is_comparable(table, evidence):
        return skipped("the Table, or the lists around it, did not come in time")
    if len(table.page_versions) > 1 and lasting:
        return passed(f"{table} had {count(table.size, 'row')}, and left nothing out")
    if table.size > limit:
        return skipped("the server gave every row at once, and may ignore limit")
    return skipped(f"too few objects lasted through the run for two pages; {evidence.hint}")


def _refused(table: Listing, evidence: Evidence) -> Verdict:
    error = table.error
    if error and error.status == 406:
        return skipped(f"the server has no Tables: {error}")
    if not is_telling(error) or (error and error.status == 410):
        return skipped(f"a Table could not be read: {error}")
    lists = [listing for listing in evidence.lists if listing.query == table.query]
    if any(listing.error for listing in lists):
        return skipped(f"a plain list with this limit fails too: {error}")
    if table.page_versions:
        return failed("the continue token of a Table is refused", f"its next page got {error}")
    return failed("lists work, but not as Tables", f"a Table with a limit got {error}")


def _why_short(table: Listing, lack: str, evidence: Evidence) -> Verdict:
    limit, unpaged = int(table.query["limit"]), evidence.unpaged_table
    seen = f"{table} with limit={limit} ended after {count(table.size, 'row')}, {lack}"
    if unpaged and (also := _lack(unpaged, evidence)):
        seen = f"a Table with no limit had {count(unpaged.size, 'row')}, {also}"
        return failed("a Table leaves out objects, even without a limit", seen)
    if len(table.page_versions) == 1 and table.size == limit:
        return failed("a Table drops the continue token, and so shows only its first page", seen)
    if unpaged and _is_comparable(unpaged, evidence):
        return failed("a Table loses objects when it is paged", seen)
    return unclear("a Table leaves out objects", "it does so only when paged", seen)


def _lack(table: Listing, evidence: Evidence) -> str:
    """How it falls short of the objects that were listed both before and after it."""
    if not (table.whole and _is_comparable(table, evidence)):
        return ""
    lasting = [item.key for item in evidence.lasting()]
    if len(table.items) < table.size:  # Its rows do not say whose they are.
        return f"while {len(lasting):,} objects existed" if table.size < len(lasting) else ""
    missing = [key for key in lasting if key not in table.items]
    return f"without {missing[0]} ({len(missing):,} of {len(lasting):,} missing)" if missing else ""


def _is_comparable(table: Listing, evidence: Evidence) -> bool:
    return not table.error and evidence.last is not None and table.ended <= evidence.last.began
