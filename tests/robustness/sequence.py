"""Judges one sequence: all of an ordered subscription, or one resource of a per-source one."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from tests.robustness.blind_spot import Overlooked
from tests.robustness.evidence import (
    ORDINALS,
    VIEW_INPUTS,
    Change,
    Delivery,
    State,
    Subscription,
)
from tests.robustness.gaps import Gap


class Broken(Exception):
    """Its arguments are the property's name, and what happened."""


def require(kept: object, name: str, detail: str) -> None:
    if not kept:
        raise Broken(name, detail)


class Due(NamedTuple):
    """A change, as a subscription must be shown it."""

    type: str
    change: Change
    state: State  # For DELETED, the last that was selected.

    def __str__(self) -> str:
        return f"{self.type} {self.change.resource} {self.change.key} {self.change.revision}"


def due_to(subscription: Subscription, changes: Iterable[Change]) -> Iterator[Due]:
    for change in changes:
        before, after = (
            state if state and subscription.selects(change.key, state) else None
            for state in (change.before, change.after)
        )
        if after:
            yield Due("MODIFIED" if before else "ADDED", change, after)
        elif before:
            yield Due("DELETED", change, before)


class Sequence:
    def __init__(
        self,
        subscription: Subscription,
        resources: Collection[str],
        truth: Iterable[Change],
        last_revision: int,
        overlooked: Iterable[Overlooked],
        blind_gaps: Iterable[Gap],
    ) -> None:
        self.synced = False
        self.position = 0  # The highest revision that the client has been shown.
        self.checked = self.excused = self.bridged = 0

        self._subscription = subscription
        self._resources = resources
        self._span = ORDINALS if subscription.is_view else 1  # Of one etcd revision.
        self._last_revision = last_revision
        self._due = list(due_to(subscription, (c for c in truth if c.resource in resources)))
        self._index = {_identity(due.change): i for i, due in enumerate(self._due)}
        self._passed = 0  # How many of those lie behind the client.
        self._state: dict[tuple[str, str], State] = {}  # The true one, after those.

        self._snapshot: dict[tuple[str, str], State] = {}
        self._delivered: set[tuple[int, str, str]] = set()
        self._proved = 0  # By the last bookmark or snapshot.
        self._last_change = 0
        self._resumed = False  # It has reconnected, and been shown nothing since.

        self._overlooked = {o.uid: o for o in overlooked if o.may_be_hidden_from(subscription)}
        self._unseen: set[str] = set()  # Overlooked objects that the client does not hold.
        self._misled: set[str] = set()  # Resources that had one hidden on this connection.

        # A view selects all of its inputs.
        reader = Subscription("python", VIEW_INPUTS) if subscription.is_view else subscription
        self._stays = [
            stay
            for gap in blind_gaps
            if gap.load.replica in subscription.replicas and gap.load.resource in reader.resources
            for stay in gap.stays(reader)
        ]
        self._fleeting = {_identity(change) for stay in self._stays for change in stay}

    def take(self, delivery: Delivery) -> None:
        match delivery.type:
            case "RESUME":
                self._resumed = True
                self._misled.clear()
            case "RESET":
                self._reset(delivery)
            case "SYNCED":
                self._sync(delivery.revision)
            case "BOOKMARK":
                self._bookmark(delivery.revision)
            case "ADDED" if delivery.in_snapshot:
                self._snapshot_object(delivery)
            case _:
                self._change(delivery)

    def _reset(self, delivery: Delivery) -> None:
        if delivery.reason == "snapshot":
            interrupted = self._resumed and not self.synced
            require(interrupted, "resets", "no snapshot of this client's was interrupted")
        self.synced = False
        self._snapshot.clear()
        self._misled.clear()

    def _snapshot_object(self, delivery: Delivery) -> None:
        name = delivery.resource, delivery.key
        require(not self.synced, "snapshot", "a snapshot began without a RESET")
        require(name not in self._snapshot, "snapshot", "it has this object twice")
        self._snapshot[name] = self._selected(delivery)

    def _sync(self, revision: int) -> None:
        require(not self.synced, "snapshot", "a snapshot ended without a RESET")
        require(revision >= self.position, "snapshot", f"the client had seen {self.position}")
        require(self._exists(revision), "snapshot", "etcd never reached this revision")
        while self._is_behind(revision):
            self._pass()
        self._unseen.clear()
        for name in sorted(self._state.keys() | self._snapshot.keys()):
            true, shown = self._state.get(name), self._snapshot.get(name)
            if self._same(shown, true) and (not shown or shown.revision <= revision):
                continue
            if true and not shown and true.uid in self._overlooked:
                self._unseen.add(true.uid)
                self._misled.add(name[0])
                self.excused += 1
            elif true and not shown and (true.revision, *name) in self._fleeting:
                self._unseen.add(true.uid)
                self.bridged += 1
            else:
                detail = f"{' '.join(name)} is {shown or 'missing'}, and was {true or 'absent'}"
                require(self._excuse_output(name[1], revision), "snapshot", detail)
        self.checked += len(self._snapshot) + 1
        self.synced, self._resumed = True, False
        self.position = self._proved = revision
        self._last_change = 0

    def _bookmark(self, revision: int) -> None:
        require(self.synced, "snapshot", "a bookmark came before the snapshot's end")
        require(revision >= self.position, "bookmarkable", f"it came after {self.position}")
        require(self._exists(revision), "bookmarkable", "etcd never reached this revision")
        while self._is_behind(revision):
            self._skip("bookmarkable")
        self.position = self._proved = revision
        self._resumed = False
        self.checked += 1

    def _change(self, delivery: Delivery) -> None:
        revision, identity = delivery.revision, _identity(delivery)
        require(self.synced, "snapshot", "a change came before the snapshot's end")
        state = self._selected(delivery)
        require(identity not in self._delivered, "unique", "it was delivered before")
        require(revision >= self.position, "ordered", f"it came after {self.position}")
        require(revision > self._proved, "bookmarkable", "its revision was declared complete")

        index = self._index.get(identity, -1)
        try:
            require(index >= 0, "reliable", "etcd has no such change")
            require(index >= self._passed, "ordered", "etcd has it earlier in its revision")
            self._compare(delivery, state, self._due[index])
        except Broken:
            if not self._excuse_output(delivery.key, revision):
                raise
        if index >= self._passed:
            while self._passed < index:
                self._skip("reliable")
            self._pass()
        # This came by the same watch as the hidden events, so muxd knows of them by now.
        late = delivery.resource in self._misled
        require(not late, "reliable", "an overlooked object's events were followed by no RESET")

        self._delivered.add(identity)
        self._unseen.discard(state.uid)
        self.position = self._last_change = revision
        self._resumed = False
        self.checked += 1

    def _compare(self, delivery: Delivery, state: State, due: Due) -> None:
        require(delivery.type == due.type, "is-create", f"it should be {due.type}")
        true = State(due.state.uid, due.change.revision, due.state.labels, due.state.digest)
        require(state == true, "reliable", f"its object is {state}, and should be {true}")
        if self._subscription.client.startswith("http"):
            return  # The Kubernetes API has neither of the rest.
        left = due.type == "DELETED" and due.change.after is not None
        require(delivery.left_selector == left, "is-create", f"left_selector should be {left}")
        before = None if due.type == "ADDED" else due.change.before
        detail = f"its previous state is {delivery.previous}, and should be {before}"
        require(self._same(delivery.previous, before), "previous", detail)

    def _skip(self, name: str) -> None:
        """The client has been taken past a change without being shown it."""
        due = self._pass()
        change = due.change
        unheld = due.type == "ADDED" or change.uid in self._unseen
        if unheld and _identity(change) in self._fleeting:  # Its events never come, nor a RESET.
            self._unseen.add(change.uid)
            self.bridged += 1
        elif unheld and change.uid in self._overlooked:
            self.excused += 1
            self._unseen.add(change.uid)
            if not self._resumed:  # Or else it may be the last replica that hid it.
                self._misled.add(change.resource)
        elif not self._excuse_output(change.key, change.revision):
            if self._resumed:
                name = "resumable"
            elif change.revision // self._span == self._last_change // self._span:
                name = "atomic"
            raise Broken(name, f"it came before {due}")

    def _pass(self) -> Due:
        due = self._due[self._passed]
        self._passed += 1
        name = due.change.resource, due.change.key
        if due.type == "DELETED":
            del self._state[name]
        else:
            self._state[name] = due.state
        return due

    def _is_behind(self, revision: int) -> bool:
        return self._passed < len(self._due) and self._due[self._passed].change.revision <= revision

    def _exists(self, revision: int) -> bool:
        return revision // self._span <= self._last_revision

    def _selected(self, delivery: Delivery) -> State:
        assert delivery.state
        selected = self._subscription.selects(delivery.key, delivery.state)
        require(selected and delivery.resource in self._resources, "filter", "it was not asked for")
        return delivery.state

    def _same(self, shown: State | None, true: State | None) -> bool:
        if shown and true and self._subscription.is_view:
            # An output that is older than the view's build has that build's revision.
            return (shown.uid, shown.digest) == (true.uid, true.digest)
        return shown == true

    def _excuse_output(self, key: str, revision: int) -> bool:
        """Count it, if a view may have built this output without an input that it never saw."""

        def clouds(life: tuple[Change, ...] | list[Change]) -> bool:
            first, last = life[0], life[-1]
            return (
                first.resource in VIEW_INPUTS
                and first.key.partition("/")[0] == key.partition("/")[0]
                and first.revision <= revision // ORDINALS <= last.revision
            )

        if not self._subscription.is_view:
            return False
        if any(map(clouds, self._stays)):
            self.bridged += 1
        elif any(clouds(overlooked.life) for overlooked in self._overlooked.values()):
            self.excused += 1
        else:
            return False
        return True


def _identity(event: Change | Delivery) -> tuple[int, str, str]:
    return event.revision, event.resource, event.key
