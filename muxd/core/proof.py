"""Gives each need of a source to the cheapest way of meeting it. `Prover._route` is the choice.

Each way is a machine of its own, so a slow one holds up only the needs that it was given.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from muxd.api.resource import WHOLE, Part
from muxd.api.work import Work
from muxd.core.account import Account
from muxd.core.ask import Answer
from muxd.core.cache import Cause
from muxd.core.intake import Effort, Intake, Mark
from muxd.core.lane import Lane
from muxd.core.listed import Identities
from muxd.core.lists import Family, Lister
from muxd.core.machine import Finished, Idle, Machine, Rules, State, rest_beside
from muxd.core.marker import Marker
from muxd.core.need import Need, Unmet, Want, unmet_needs
from muxd.core.outlook import Means, is_cheap
from muxd.core.solicit import Scout, Solicitor

_FEW_FRESH_LISTS, _MOST_LISTERS = 8, 32
# One bookmark settles every resumed subscriber, where each would need its own list.
_MOST_EXACT_LISTS = 3
# In requests' worth of objects: a fresh read lists up to the first, and is better left to the
# API server if its proof would list more than the second.
_SMALL, _LARGE = 4, 20
# The API server tests the labels of all in range, which costs about a fiftieth of listing them.
_MOST_TESTED = 50 * _SMALL
_LONGEST_SELECTOR = 1024  # It must fit into a URL, through any proxy.
_SAMPLE = 250
_REVIEW_SECONDS, _ROUTING_SECONDS = 0.5, 0.05


class Prover(Machine):
    """It asks for nothing itself."""

    def __init__(
        self,
        intake: Intake,
        account: Account | None,
        family: Family | None,
        rules: Rules,
        launch: Callable[[Machine], None],
    ) -> None:
        super().__init__(Idle(), rules)
        self._intake, self._source = intake, intake.source
        self._account, self._family, self._launch = account, family, launch
        self.marker = Marker(intake, self._share, rules)
        self.solicitor = Solicitor(intake, self._share, rules)
        self.scout = Scout(intake, self._share, rules)
        self._latest: tuple[Mapping[Machine | None, Unmet], float] = {}, 0
        self._listers: dict[Part, Lister] = {}
        self._whole = self._add_lister(WHOLE)

    @property
    def efforts(self) -> list[Effort]:
        return [self.marker, self.solicitor, self.scout, *self._listers.values()]

    @property
    def troubles(self) -> list[str]:
        of_ledger = self._account.trouble if self._account else ""
        return [trouble for trouble in (of_ledger, self.marker.trouble) if trouble]

    @property
    def rest(self) -> float:
        return rest_beside(self._intake.waiters)

    def means(self, now: float) -> Means:
        account, asker = self._account, self.asker(now)
        return Means(
            lists=self._rules.lists,
            list_interval=asker.interval
            if isinstance(asker, Family)
            else self._whole.interval(now),
            list_seconds=self._whole.durations.usual(now),
            bookmarks=self.solicitor.works,
            ledger=bool(account and account.is_usable and account.is_exact),
            marker=self.marker.is_usable,
            by_label=bool(self._source.scope.labels),
            trouble=next(iter(self.troubles), ""),
        )

    def attend(self, needs: Iterable[Need], now: float) -> None:
        """Most needs that the ledger covers are met within a moment, and not worth a look."""
        account = self._account
        if account and account.is_usable and self.state.until == math.inf:
            account.settle(now)
            if all(need.met or account.is_about_to_meet(need, now) for need in needs):
                return
        self.wake()

    def asker(self, now: float) -> Machine:
        """Whose turns its proofs have been taking."""
        family = self._family
        return family if family and family.interval and family.is_usable(now) else self

    def narrow(self, part: Part) -> Work[Part]:
        """For a fresh read: the part, if it is best listed by its labels, or else without them."""
        source, costs, plain = self._source, self._rules.costs, part.unlabelled
        semantics, (tested, _) = source.semantics, source.cache.size(plain)
        if (
            not (self._may_list and semantics.exclusive)
            or semantics.shared  # Events have no watch cache, so all in range would be read.
            or (self._account and self._account.is_usable)
            or not costs.request < tested <= _MOST_TESTED * costs.request
            or len(str(part.labels)) > _LONGEST_SELECTOR
        ):
            return plain
        objects = size = 0
        for run in source.cache.at(source.log.newest).runs(part):
            for record in run:
                if part.covers(record):
                    objects, size = objects + 1, size + len(record.body)
                    if not self._is_small(objects, size):
                        return plain
                yield
            yield
        saves = objects + costs.request <= tested or not self._is_small(*source.cache.size(plain))
        return part if saves else plain

    def fresh_list(self, part: Part, now: float, *, eager: bool) -> Part | None:
        """What to list in place of reading the revision, since it costs about the same.

        A caller that is `eager` would have it listed next in any case. So a larger part will do,
        if its pace allows a list just now.
        """
        source = self._source
        if not self._may_list:
            return None
        if part.labels:
            return part
        part = WHOLE if len(source.cache.store) <= self._rules.costs.request else part
        if self._is_small(*source.cache.size(part := self._listable(part))):
            return part
        if not eager or self.marker.is_usable:
            return None
        lister = self._lister_of(part, now)
        cheap = is_cheap(self._rules.costs.interval(*source.cache.size(lister.part)))
        return lister.part if cheap and lister.lend(now) else None

    @property
    def most_fresh_lists(self) -> int:
        """At once. Readers of more parts share one read of the revision, and then a wider list."""
        worth = len(self._source.cache.store) // self._rules.costs.request
        return max(_FEW_FRESH_LISTS, min(_MOST_LISTERS, worth))

    def take_fresh_list(self, sent: Mark, answer: Identities, took: float, now: float) -> None:
        """Beside a marker it serves only the read, so no subscriber meets the blind spot."""
        source, part = self._source, answer.part
        if part in self._listers and not self._is_small(*source.cache.size(part)):
            self._listers[part].durations.add(took, now)
        proves = not (part.labels or self.marker.is_usable) and source.progress.has_room()
        self._intake.take_list(sent, answer, now, as_proof=proves)
        if self._intake.keeps_lists:
            self.wake()

    def is_dearer_than_asking(self, lane: Lane) -> bool:
        """Whether a fresh read of a lane would cost the API server far more than its answer."""
        source, account = self._source, self._account
        if (account and account.is_usable) or self.marker.is_usable:
            return False
        proved, _ = source.cache.size(lane.part if self._rules.lists else WHOLE)
        if proved <= _LARGE * self._rules.costs.request:
            return False
        return lane.estimate(_SAMPLE) * 10 < proved

    @property
    def _may_list(self) -> bool:
        return self._rules.lists and self._source.serving and not self._source.unchecked

    def _is_small(self, objects: int, size: int) -> bool:
        costs = self._rules.costs
        return objects <= _SMALL * costs.request and costs.is_light(objects, size)

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        intake, source, account = self._intake, self._source, self._account
        if account:
            account.settle(now)
        if source.marker:
            self.marker.report()
        intake.review(now)
        routes = self._routes(now)
        self._latest = routes, now
        for effort in self.efforts:
            if routes.get(effort) or not isinstance(effort.state, Idle):
                effort.wake()
        if self._family and (unmet := routes.get(self._family)):
            self._family.want(waiter.payer for waiter, _ in unmet)
        if account and account.is_open and (unmet := routes.get(account)):
            if account.owes(source.progress.sure, max(need.revision for _, need in unmet)):
                intake.behind(now)
                intake.relist_for_snapshots(unmet, now)
            else:
                intake.health.unproved_because = "the ledger has not come so far"
        if not self._rules.lists and self.solicitor.is_hopeless and self._lacks_proof(routes):
            why = "it sends no bookmarks, so --proofs=stream cannot order it"
            intake.health.unproved_because = why
            intake.relist_for_snapshots(routes[None], now, after=-1)
        lacks = self._has_only_lists(), self.solicitor.is_hopeless
        if lacks != (source.only_lists, source.no_bookmarks):
            source.only_lists, source.no_bookmarks = lacks
            source.observer.changed()
        if not routes:
            intake.health.unproved_because = ""
        state.until = now + _REVIEW_SECONDS if routes or intake.keeps_lists else math.inf
        return state

    def _share(self, effort: Machine, now: float) -> Unmet:
        """All who are woken together go by one routing, since that visits every waiter."""
        if now > self._latest[1] + _ROUTING_SECONDS:
            self._latest = self._routes(now), now
        waiters, routed = self._intake.waiters, self._latest[0].get(effort, ())
        return [(waiter, need) for waiter, need in routed if waiter in waiters and not need.met]

    def _lacks_proof(self, routes: dict[Machine | None, Unmet]) -> bool:
        unmet = [*routes.get(None, ()), *routes.get(self._whole, ())]
        return any(need.want is not Want.CERTAIN for _, need in unmet)

    def _has_only_lists(self) -> bool:
        # A marker's event does not complete a revision that may be shared.
        account, marks = self._account, self.marker.is_usable and not self._source.semantics.shared
        exact = marks or (account and account.is_usable and account.is_exact)
        return self._rules.lists and self.solicitor.is_hopeless and not exact

    def _routes(self, now: float) -> defaultdict[Machine | None, Unmet]:
        source, routes = self._source, defaultdict[Machine | None, Unmet](list)
        if not source.serving or source.unchecked or source.semantics.polled:
            return routes
        unmet = unmet_needs(source, self._intake.waiters)
        crowd = len({n.revision for _, n in unmet if n.want is Want.CERTAIN}) > _MOST_EXACT_LISTS
        chosen: dict[Need, Machine | None] = {}
        for pair in unmet:
            if (need := pair[1]).want is Want.HISTORY:
                continue
            if need.want is Want.EXISTS or need.revision > source.known:
                routes[self.scout].append(pair)
                # A list does no harm meanwhile, and most such revisions have just been written.
                if not (self._rules.lists and need.wants_frontier) or pair in self.scout.unreached:
                    continue
                if self._account or source.marker:
                    continue
            if need not in chosen:
                chosen[need] = self._route(need, now, crowd=crowd)
            routes[way := chosen[need]].append(pair)
            worth_a_write = need.cause is Cause.NEWS or (need.cause, way) == (Cause.MARK, None)
            if worth_a_write and self.marker.is_retrying and not isinstance(way, Account):
                routes[self.marker].append(pair)
        return routes

    def _route(self, need: Need, now: float, *, crowd: bool) -> Machine | None:
        """None if nothing can meet it for now."""
        source, lists, marker = self._source, self._rules.lists, self.marker
        bookmark = self.solicitor if self.solicitor.is_available(now) else None
        listable = need.revision > source.progress.compacted
        if need.want is Want.CERTAIN and not lists:
            return None  # Certainty is only permission to rely on lists.
        if need.want is Want.CERTAIN and source.gaps.hides(need.revision):
            listable = not source.is_unlistable(need.revision, need.part)
            return self._lister_of(need.part, now) if listable else None
        if self._account and self._account.covers(need, now):
            return self._account
        kept = need.part != WHOLE and now < self._intake.useless_until(need.part)
        if need.want is Want.READ and kept:
            return self  # Its own list only lacks some events, and a wider one would too.
        if marker.is_usable:
            bookmark = None if self.solicitor.is_hopeless else bookmark
            if need.cause is Cause.NEWS or (need.cause is Cause.MARK and not bookmark):
                return marker
            if now < marker.active_until:
                return self  # Left for now.
            if bookmark:
                return bookmark  # Whoever sets a marker wants no blind spot.
        if need.want is Want.SURE:
            return bookmark
        if not lists:
            return bookmark or (self._whole if need.want is Want.READ and listable else None)
        if need.want is Want.CERTAIN and (crowd or not listable):
            return bookmark or (self._whole if listable else None)
        family = None if source.marker else self._family
        if family and need.among_many and family.is_usable(now) and not self._intake.is_behind:
            return family
        # The ledger carries on only from a proof of the whole source.
        whole = need.wants_frontier and self._account and self._account.is_out_of_reach
        lister = self._whole if whole else self._lister_of(need.part, now)
        return lister if is_cheap(lister.interval(now)) else bookmark or lister

    def _lister_of(self, part: Part, now: float) -> Lister:
        """A part gets a lister of its own while those cost less, together, than the whole would."""
        source, costs = self._source, self._rules.costs
        if (part := self._listable(part)) == WHOLE:
            return self._whole
        self._listers = {
            p: m for p, m in self._listers.items() if not isinstance(m.state, Finished)
        }
        if part in self._listers:
            return self._listers[part]
        whole, size = len(source.cache.store), source.cache.size(part)
        room = len(self._listers) <= min(_MOST_LISTERS, whole // costs.request)
        if room and size[0] + costs.request <= whole and source.progress.has_room():
            self._launch(lister := self._add_lister(part))
            return lister
        return self._listers.get(part.wider, self._whole)

    def _listable(self, part: Part) -> Part:
        """As a proof. Only kube-apiserver is known to list by name."""
        part = part.unlabelled
        return part.wider if part.name and not self._source.semantics.exclusive else part

    def _add_lister(self, part: Part) -> Lister:
        self._listers[part] = Lister(part, self._intake, self._share, self._rules)
        return self._listers[part]
