"""Each fault fails one check, with its own cause, and a harmless quirk fails none.

All runs are made at once, by the one fixture. `quiet` and `busy` ones only read.
"""

import asyncio
import contextlib

import pytest

from muxd.sim import ResourceType, Simulator
from tests.check import fronts
from tests.check.runs import BRISK, CONFIGMAP, TOLERANT, busy_in, named, populate, run, together

EMPTY = "whole-lists", "a failed list is shown as empty"
ENDLESS = "watch-list", "never ends"
REFUSES = "resume-accepted", "refuses every resume"
NO_DELETIONS = "deletions", "a resumed watch leaves out deletions"
NO_VERSIONS = "resource-versions", "resourceVersions are missing"

FAULTS = {
    (fronts.MergesShards, "quiet"): ("order", "merged by arrival"),
    (fronts.MergesShards, "write"): ("order", "merged by arrival"),
    (fronts.SwapsPairs, "quiet"): ("order", "merged by arrival"),
    (fronts.BookmarksEarly, "quiet"): ("order", "a bookmark overtakes"),
    (fronts.StampsDeletionsOld, "write"): ("order", "a deletion carries"),
    (fronts.OmitsEndBookmark, "empty"): ENDLESS,
    (fronts.OmitsEndAnnotation, "busy"): ENDLESS,
    (fronts.ClosesWatchLists, "quiet"): ENDLESS,
    (fronts.EndsWatchListsEarly, "quiet"): ("watch-list", "before its snapshot is whole"),
    (fronts.SwallowsErrors, "quiet"): EMPTY,
    (fronts.AlwaysListsEmpty, "quiet"): EMPTY,
    (fronts.AlwaysListsEmptyWithoutVersion, "quiet"): EMPTY,
    (fronts.SometimesListsEmpty, "quiet"): EMPTY,
    (fronts.HasNoStateButHistory, "write"): EMPTY,
    (fronts.LosesSecondPages, "quiet"): ("whole-lists", "a partial list"),
    (fronts.PagesAtSeveralRevisions, "quiet"): ("paging", "different revisions"),
    (fronts.StartsOver, "quiet"): ("resume-position", "starts over"),
    (fronts.StartsOver, "busy"): ("resume-position", "starts over"),
    (fronts.ReplaysEverything, "quiet"): ("resume-position", "starts over"),
    (fronts.StartsFromNow, "quiet"): ("resume-position", "starts from now"),
    (fronts.SendsNoChanges, "write"): ("changes", "loses changes"),
    (fronts.ResumesFromState, "quiet"): ("deletions", "from current state"),
    (fronts.ResumesFromUnsortedState, "write"): NO_DELETIONS,
    (fronts.ResumesFromSortedState, "write"): NO_DELETIONS,
    (fronts.ResumesFromSortedStateButListsExactly, "quiet"): NO_DELETIONS,
    (fronts.ReplaysNoDeletions, "quiet"): NO_DELETIONS,
    (fronts.SendsNoDeletions, "write"): ("deletions", "a watch leaves out deletions"),
    (fronts.RefusesInStream, "empty"): REFUSES,
    (fronts.RefusesOverHttp, "quiet"): REFUSES,
    (fronts.KeepsNoHistory, "write"): REFUSES,
    (fronts.HasNoVersions, "empty"): NO_VERSIONS,
    (fronts.HasNoVersionsInEvents, "quiet"): NO_VERSIONS,
    (fronts.RefusesWatches, "empty"): ("watch", "every watch is refused"),
    (fronts.SendsTheBackingKind, "quiet"): ("watch", "no event"),
}

# The checks that must be skipped. Where the server has a fault, reading alone cannot show it.
UNSEEN = {
    (fronts.ResumesFromSortedState, "quiet"): {"deletions"},
    (fronts.KeepsNoHistory, "quiet"): {"resume-accepted", "resume-position"},
    (fronts.SwallowsErrors, "empty"): {"whole-lists"},
    (fronts.IgnoresListOptions, "quiet"): {"paging", "whole-lists"},
    (fronts.StampsItemsWithTheListsVersion, "busy"): set(),
    (fronts.CallsCreationsModified, "write"): set(),
    (fronts.EndsWatchesSoon, "quiet"): set(),
    (fronts.IsSlowForSomeObjects, "busy"): set(),
}


def opaque(sim):
    sim.cluster.uninstall("configmaps")
    sim.cluster.install(ResourceType("configmaps", "ConfigMap", resource_versions="opaque"))


def starting(sim):
    sim.faults.fail("configmaps", 429, verb="watch", times=3, retry_after=1)
    sim.faults.fail("configmaps", 429, verb="list", times=1, retry_after=1)
    sim.faults.watch_list(mode="refused")


# The simulator itself: how it is set up, and exactly what is skipped.
CORRECT = {
    (None, "write"): set(),
    (None, "quiet"): {"changes"},
    (fronts.HasNoPatch, "write"): set(),
    (opaque, "write"): {"order"},
    (starting, "write"): {"watch-list"},
}


async def report_on(server, mode, directory):
    async with Simulator() as sim, contextlib.AsyncExitStack() as stack:
        if mode in ("quiet", "busy"):
            populate(sim.cluster)
        kubeconfig = sim.write_kubeconfig(directory / name_of((server, mode)))
        if isinstance(server, type):
            await stack.enter_async_context(server(sim.url).serving(kubeconfig))
        elif server:
            server(sim)
        if mode == "busy":
            await stack.enter_async_context(busy_in(sim.cluster))
        report = await run(
            "configmaps",
            kubeconfig,
            manifest=CONFIGMAP if mode == "write" else None,
            pace=BRISK if (server, mode) in FAULTS else TOLERANT,
        )
        if mode == "write":
            assert sim.cluster.state("configmaps") == {}
        else:
            assert {request.method for request in sim.requests} == {"GET"}
        return report


def name_of(case):
    return f"{getattr(case[0], '__name__', 'Simulator')}-{case[1]}"


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    directory = tmp_path_factory.mktemp("check")
    cases = (*FAULTS, *UNSEEN, *CORRECT)
    return asyncio.run(together({case: report_on(*case, directory) for case in cases}))


@pytest.mark.parametrize("case", FAULTS, ids=name_of)
def test_a_fault_is_named_and_nothing_else(reports, case):
    name, cause = FAULTS[case]
    assert named(reports[case], "failed") == {name}, reports[case].failures
    assert cause in reports[case].failures[0].cause


@pytest.mark.parametrize("case", UNSEEN, ids=name_of)
def test_what_cannot_be_seen_is_skipped(reports, case):
    assert reports[case].failures == []
    assert named(reports[case], "skipped") >= UNSEEN[case]


@pytest.mark.parametrize("case", CORRECT, ids=name_of)
def test_a_correct_server_passes_all_that_it_supports(reports, case):
    assert reports[case].failures == []
    assert named(reports[case], "skipped") == CORRECT[case]
