"""A view's readers are woken by what its inputs prove."""

from unittest.mock import Mock

from muxd.api.resource import Resource, Traits
from muxd.core.cache import HistoryBudget
from muxd.core.derived import Demand, DerivedSource, view_revision
from muxd.core.need import Need, Want
from muxd.core.progress import Semantics
from muxd.core.source import Observer
from muxd.core.store import Store
from tests.core.records import make_source


def test_a_reader_is_woken_if_an_input_became_certain_during_another_read():
    pods = make_source()
    pods.load(Store(), 1, Semantics())
    view = DerivedSource(Resource(group="", plural="v"), Traits(), HistoryBudget(0), Observer())
    view.rebuild(Store(), view_revision(5, 0), 0, [pods])
    ahead = Mock(needs_of=lambda _: [Need(view, Want.FRONTIER, view_revision(9, 0))])
    resumed = Mock(needs_of=lambda _: [Need(view, Want.CERTAIN, view_revision(5, 0))])
    demand = Demand(view, [ahead, resumed], (Mock(), Mock()), Mock())
    demand.step(0)
    assert demand.state.request

    pods.bookmark(5)
    demand.take(demand.state.request, view_revision(9, 0), 0)
    demand.step(0)
    assert (resumed.wake.called, ahead.wake.called) == (True, False)
