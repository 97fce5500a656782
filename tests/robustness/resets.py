"""A RESET is always safe, so a muxd that sent nothing else would pass. Each needs its own loss."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product

from tests.robustness.blind_spot import Overlooked
from tests.robustness.evidence import Delivery, History, Subscription
from tests.robustness.losses import Loss, Losses


@dataclass
class _Client:
    """Where one sequence stands."""

    subscription: Subscription
    synced: bool = False
    connected: float = 0  # Since when.
    shown: int = 0  # The highest revision that it has been told of.
    complete: int = 0  # It has surely had every change through this revision.
    resumed: bool = False  # It has connected again since its snapshot.
    # By resource: the last change on its present connection.
    changed: dict[str, int] = field(default_factory=dict)

    def take(self, delivery: Delivery) -> None:
        if not delivery.in_snapshot:
            self.shown = max(self.shown, delivery.revision)
        if delivery.type == "RESUME":
            self.resumed, self.changed, self.connected = True, {}, delivery.time
        elif delivery.type == "RESET":
            self.synced = False
        elif delivery.type == "SYNCED":
            self.synced, self.resumed, self.complete = True, False, delivery.revision
        elif delivery.type == "BOOKMARK":
            self.complete = max(self.complete, delivery.revision)
        elif not delivery.in_snapshot:
            # More changes may share its revision.
            self.complete = max(self.complete, delivery.revision - 1)
            self.changed[delivery.resource] = delivery.revision

    def was_taken_past(self, life: Overlooked) -> bool:
        """An unfinished snapshot does not show its revision."""
        first = life.first_selected(self.subscription)
        passed = first is not None and (first <= self.shown or not self.synced)
        return passed and self.subscription.merges


def unexplained(history: History, losses: Losses) -> Iterator[int]:
    """The index of each RESET that no loss is left to account for."""
    replicas = history.subscription.replicas
    for name, resources in history.subscription.sequences.items():
        client, sources = _Client(history.subscription), list(product(replicas, resources))
        fitting: dict[int, list[Loss]] = {}
        tied: dict[Loss, int] = {}
        for index, delivery in history.of_sequence(name).items():
            if delivery.type == "RESET" and delivery.reason != "snapshot":  # Sequence judges those.
                behind = list(_behind(delivery, client, losses, sources))
                # A snapshot from the other replica, which lags, can put it behind a loss again.
                again = any(loss in earlier for earlier in fitting.values() for loss in behind)
                if not (again and client.resumed and len(replicas) > 1):
                    fitting[index] = [*behind, *_through(delivery, client, losses, sources)]
                    if not _tie(index, fitting, tied, set()):
                        yield index
            client.take(delivery)


def _tie(
    reset: int, fitting: Mapping[int, list[Loss]], tied: dict[Loss, int], tried: set[Loss]
) -> bool:
    """Find a reset a loss. Several may fit, so an earlier reset may have to take another."""
    for loss in fitting[reset]:
        if loss not in tried:
            tried.add(loss)
            if loss not in tied or _tie(tied[loss], fitting, tied, tried):
                tied[loss] = reset
                return True
    return False


def _behind(
    reset: Delivery, client: _Client, losses: Losses, sources: Iterable[tuple[str, str]]
) -> Iterator[Loss]:
    """The losses that took the client's place with them."""
    over_http = not reset.reason  # A 410 gives no reason, and each watch is a new request.
    expired = over_http or reset.reason == "expired"
    for source in sources if client.synced else ():
        for loss in losses.of(*source, reset.time):
            if loss.gap:  # It stays in the log, for whoever gets there.
                told = over_http or reset.reason in loss.reasons
            else:
                told = expired and not loss.late and (over_http or client.resumed)
            if (
                told
                and client.complete < loss.revision
                and losses.concerns(loss, client.subscription)
            ):
                yield loss
        if expired and (overflow := losses.overflow(*source, client.complete, reset.time)):
            yield overflow


def _through(
    reset: Delivery, client: _Client, losses: Losses, sources: Iterable[tuple[str, str]]
) -> Iterator[Loss]:
    """The losses that the client was connected through."""
    for source in sources:
        for loss in losses.of(*source, reset.time):
            told = reset.reason in loss.reasons if reset.reason else bool(loss.reasons)
            # Lists can take the old state's bookmarks past the new state, but bring no change.
            passed = client.changed.get(loss.resource, 0) > loss.revision and not loss.exact
            if not told or passed or reset.time > loss.until:
                continue
            if loss.gap:
                if not client.synced and losses.concerns(loss, client.subscription):
                    yield loss
            elif not loss.late:
                yield loss
            elif client.was_taken_past(loss.late):
                # A cursor does not say whether the object was seen, so each connection counts.
                yield replace(loss, time=max(loss.time, client.connected))
