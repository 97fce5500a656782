"""Each fault fails one check, with its own cause or an admitted doubt. A harmless quirk fails none.

All runs are made at once, by the one fixture. `quiet` and `busy` ones only read.
"""

import asyncio
import contextlib

import pytest

from muxd.sim import ResourceType, Simulator
from tests.check import fronts, write_fronts
from tests.check.front import Front
from tests.check.runs import BRISK, CONFIGMAP, TOLERANT, busy_in, named, populate, run, together

EMPTY = "whole-lists", "a failed list is shown as empty"
ENDLESS = "watch-list", "never ends"
REFUSES = "resume-accepted", "refuses every resume"
NO_DELETIONS = "deletions", "a resumed watch leaves out deletions"
FROM_STATE = "deletions", "answered from current state"
NO_CONTINUE = "tables", "drops the continue token"
NO_VERSIONS = "resource-versions", "resourceVersions are missing"

FAULTS = {
    (fronts.MergesShards, "quiet"): ("order", "merged by arrival"),
    (fronts.MergesShards, "write"): ("order", "merged by arrival"),
    (fronts.SwapsPairs, "quiet"): ("order", "merged by arrival"),
    (fronts.BookmarksEarly, "quiet"): ("order", "a bookmark overtakes"),
    (fronts.StampsDeletionsOld, "write"): ("order", "a deletion carries"),
    (fronts.OmitsEndBookmark, "empty"): ENDLESS,
    (fronts.OmitsEndAnnotation, "busy"): ("watch-list", "lack the annotation"),
    (fronts.ClosesWatchLists, "quiet"): ("watch-list", "the server closes it"),
    (fronts.EndsWatchListsEarly, "quiet"): ("watch-list", "before its snapshot is whole"),
    (fronts.SwallowsErrors, "quiet"): EMPTY,
    (fronts.AlwaysListsEmpty, "quiet"): EMPTY,
    (fronts.AlwaysListsEmptyWithoutVersion, "quiet"): EMPTY,
    (fronts.SometimesListsEmpty, "quiet"): EMPTY,
    (fronts.HasNoStateButHistory, "write"): EMPTY,
    (fronts.LosesSecondPages, "quiet"): ("whole-lists", "its later pages lose objects"),
    (fronts.DropsContinue, "quiet"): ("whole-lists", "with no continue token"),
    (fronts.TableDropsContinue, "quiet"): NO_CONTINUE,
    (fronts.TableDropsContinue, "write"): NO_CONTINUE,
    (fronts.BareTableDropsContinue, "quiet"): NO_CONTINUE,
    (fronts.TableSkipsARow, "quiet"): ("tables", "even without a limit"),
    (fronts.TableIgnoresContinue, "quiet"): ("tables", "overlap"),
    (fronts.TableGarblesContinue, "quiet"): ("tables", "token of a Table is refused"),
    (fronts.TableFails, "empty"): ("tables", "not as Tables"),
    (fronts.PagesAtSeveralRevisions, "quiet"): ("paging", "different revisions"),
    (fronts.StartsOver, "quiet"): ("resume-position", "starts over"),
    (fronts.StartsOver, "busy"): ("resume-position", "starts over"),
    (fronts.ReplaysEverything, "quiet"): ("resume-position", "earlier point of the history"),
    (fronts.StampsListsOld, "quiet"): ("resume-position", "older than the objects in it"),
    (fronts.StartsFromNow, "quiet"): ("resume-position", "starts from now, or sends no changes"),
    (fronts.StartsFromNow, "write"): ("resume-position", "and starts from now"),
    (fronts.SendsNoChanges, "quiet"): ("resume-position", "starts from now, or sends no changes"),
    (fronts.DropsWatchOptions, "quiet"): ("resume-position", "every watch just starts over"),
    (fronts.AlwaysWatchesFromNow, "write"): ("initial-state", "starts from now, whatever"),
    (fronts.WatchesInSilence, "write"): ("initial-state", "send nothing"),
    (fronts.SendsNoInitialEvents, "quiet"): ("initial-state", "does not begin with the objects"),
    (fronts.SendsNoChanges, "write"): ("changes", "loses changes"),
    (fronts.ResumesFromState, "quiet"): FROM_STATE,
    (fronts.ResumesFromUnsortedState, "write"): FROM_STATE,
    (fronts.ResumesFromSortedState, "write"): FROM_STATE,
    (fronts.ResumesFromSortedStateButListsExactly, "quiet"): NO_DELETIONS,
    (fronts.ReplaysNoDeletions, "quiet"): NO_DELETIONS,
    (fronts.SendsNoDeletions, "write"): ("deletions", "a watch leaves out deletions"),
    (fronts.RefusesInStream, "empty"): REFUSES,
    (fronts.RefusesOverHttp, "quiet"): REFUSES,
    (fronts.KeepsNoHistory, "write"): ("resume-accepted", "keeps no history"),
    (fronts.HasNoVersions, "empty"): NO_VERSIONS,
    (fronts.HasNoVersionsInEvents, "quiet"): ("resource-versions", "missing from events"),
    (fronts.RefusesWatches, "empty"): ("watch", "every watch is refused"),
    (fronts.SendsTheBackingKind, "quiet"): ("watch", "objects of another kind"),
    (fronts.ReplaysNoLastDeletion, "write"): ("resumed-deletions", "nothing has changed after"),
    (fronts.RefusesToResumeFromDeletions, "write"): ("resumed-deletions", "it is refused"),
    (fronts.StampsLastDeletionAhead, "write"): ("resumed-deletions", "beyond later changes"),
}
FAULTS |= {
    (front, "write"): fault
    for front, fault in {
        write_fronts.MergeReplacesMaps: (
            "merge-patch",
            "a merge patch drops what it does not name",
        ),
        write_fronts.MergeKeepsNulls: (
            "merge-patch",
            "removes a key is accepted, but has no effect",
        ),
        write_fronts.PatchesCrash: ("merge-patch", "every kind of patch gets 500"),
        write_fronts.IgnoresChanges: ("merge-patch", "every change of an object is accepted, but"),
        write_fronts.PatchesAnotherVersion: ("json-patch", "resourceVersion just read gets 422"),
        write_fronts.SkipsTests: ("json-patch", "not stopped by a false test"),
        write_fronts.ApplyHasNoSchema: ("apply", "an apply gets 500"),
        write_fronts.ApplyForgetsOwners: ("apply", "does not remove a field"),
        write_fronts.ApplyCannotCreate: ("apply", "a new object gets 404"),
        write_fronts.LastWriteWins: ("conflicts", "update and patch, a stale resourceVersion is"),
        write_fronts.UpdateIgnoresUid: ("conflicts", "on update, a wrong UID is ignored"),
        write_fronts.DropsDeleteOptions: (
            "conflicts",
            "delete, a stale resourceVersion or a wrong",
        ),
        write_fronts.WrapsConflicts: ("conflicts", "does not hold gets 500 in place of 409"),
        write_fronts.ChecksAfterWriting: ("conflicts", "gets 409, yet takes effect"),
        write_fronts.ComparesAnotherVersion: ("conflicts", "the resourceVersion that a GET shows"),
        write_fronts.RefusesPreconditions: ("conflicts", "current preconditions gets 409"),
        write_fronts.FreezesVersions: ("resource-versions", "do not change"),
    }.items()
}

# The faults that look like others from outside. No other report may plead doubt.
UNCERTAIN = {
    (fronts.MergesShards, "quiet"),
    (fronts.MergesShards, "write"),
    (fronts.SwapsPairs, "quiet"),
    (fronts.BookmarksEarly, "quiet"),
    (fronts.AlwaysListsEmpty, "quiet"),
    (fronts.AlwaysListsEmptyWithoutVersion, "quiet"),
    (fronts.SometimesListsEmpty, "quiet"),
    (fronts.HasNoStateButHistory, "write"),
    (fronts.StartsFromNow, "quiet"),
    (fronts.SendsNoChanges, "quiet"),
    (fronts.ResumesFromSortedStateButListsExactly, "quiet"),
    (fronts.ReplaysNoDeletions, "quiet"),
    (fronts.HasNoVersions, "empty"),
}

DELETIONS = {"deletions", "resumed-deletions"}
CONSEQUENCES = {
    (fronts.StampsDeletionsOld, "write"): {"resumed-deletions"},
    (fronts.LosesSecondPages, "quiet"): {"tables"},
    (fronts.DropsContinue, "quiet"): {"tables"},
    (fronts.PagesAtSeveralRevisions, "quiet"): {"tables"},
    (fronts.StartsFromNow, "write"): DELETIONS,
    (fronts.SendsNoChanges, "write"): DELETIONS,
    (fronts.SendsNoDeletions, "write"): {"resumed-deletions"},
    (fronts.DropsWatchOptions, "quiet"): {"watch-list", "deletions"},
    (fronts.AlwaysWatchesFromNow, "write"): {"watch-list", "resume-position", *DELETIONS},
    (fronts.WatchesInSilence, "write"): {"watch-list", "changes", *DELETIONS},
    (fronts.SendsNoInitialEvents, "quiet"): {"watch-list"},
    (write_fronts.PatchesCrash, "write"): {"json-patch", "apply"},
    (write_fronts.IgnoresChanges, "write"): {"json-patch", "apply", "conflicts"},
    (write_fronts.ComparesAnotherVersion, "write"): {"json-patch"},
    (write_fronts.FreezesVersions, "write"): {"conflicts"},
}

TWO_FAULTS = fronts.MergesShardsAndReplaysNoDeletions, "write"

# The checks that must be skipped. Where the server has a fault, reading alone cannot show it.
UNSEEN = {
    (fronts.ResumesFromSortedState, "quiet"): {"deletions"},
    (fronts.KeepsNoHistory, "quiet"): {"resume-accepted", "resume-position"},
    (fronts.SwallowsErrors, "empty"): {"whole-lists"},
    (fronts.IgnoresListOptions, "quiet"): {"paging", "tables", "whole-lists"},
    (write_fronts.AllowsNoChange, "write"): {"merge-patch", "json-patch", "apply", "conflicts"},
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


PATCHES = {"merge-patch", "json-patch", "apply"}
WRITES = {"resumed-deletions", "conflicts", *PATCHES}
NOT_SIMULATED = {"tables", "json-patch", "apply"}

# A front, or how the simulator itself is set up, and exactly what is skipped.
CORRECT = {
    (Front, "write"): set(),
    (fronts.HasNoTables, "quiet"): {"changes", "tables", *WRITES},
    (fronts.HasNoPatch, "write"): PATCHES,
    (write_fronts.TakesOnlyJsonPatch, "write"): {"merge-patch", "apply"},
    (write_fronts.KeepsOnlyLabels, "write"): {"apply"},
    (write_fronts.GetsFromASlowCache, "write"): set(),
    (write_fronts.HasAController, "write"): set(),
    (write_fronts.ExpiresAroundDeletions, "write"): set(),
    (write_fronts.IsAwayAroundDeletions, "write"): {"resumed-deletions"},
    (write_fronts.IsAView, "write"): set(),
    (None, "quiet"): {"changes", "tables", *WRITES},
    (opaque, "write"): {"order", *NOT_SIMULATED},
    (starting, "write"): {"watch-list", *NOT_SIMULATED},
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
            pace=BRISK if (server, mode) in (*FAULTS, TWO_FAULTS) else TOLERANT,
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
    cases = (*FAULTS, TWO_FAULTS, *UNSEEN, *CORRECT)
    return asyncio.run(together({case: report_on(*case, directory) for case in cases}))


@pytest.mark.parametrize("case", FAULTS, ids=name_of)
def test_a_fault_is_named_and_nothing_else(reports, case):
    name, cause = FAULTS[case]
    assert named(reports[case], "failed") == {name}, reports[case].failures
    [failure] = reports[case].failures
    assert cause in failure.cause
    assert failure.uncertain == ("cannot tell" in failure.cause) == (case in UNCERTAIN)


@pytest.mark.parametrize("case", CONSEQUENCES, ids=name_of)
def test_what_a_fault_explains_is_marked_as_its_consequence(reports, case):
    marked = {result.name: result.caused_by for result in reports[case].checks if result.caused_by}
    assert marked == dict.fromkeys(CONSEQUENCES[case], FAULTS[case][0])


def test_a_fault_that_another_does_not_explain_is_named_too(reports):
    assert named(reports[TWO_FAULTS], "failed") == {"order", "resumed-deletions"}


async def test_a_cached_list_may_lack_what_others_wrote(sim, tmp_path):
    populate(sim.cluster)
    front = fronts.ListsFromASlowCache(sim.url, sim.cluster)
    async with front.serving(tmp_path / "kubeconfig") as kubeconfig:
        report = await run("configmaps", kubeconfig, pace=TOLERANT)
    assert report.failures == []
    assert named(report, "passed") >= {"whole-lists", "changes"}


@pytest.mark.parametrize("case", UNSEEN, ids=name_of)
def test_what_cannot_be_seen_is_skipped(reports, case):
    assert reports[case].failures == []
    assert named(reports[case], "skipped") >= UNSEEN[case]


@pytest.mark.parametrize("case", CORRECT, ids=name_of)
def test_a_correct_server_passes_all_that_it_supports(reports, case):
    assert reports[case].failures == []
    assert named(reports[case], "skipped") == CORRECT[case]
