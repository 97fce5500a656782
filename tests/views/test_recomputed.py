"""The view at every revision, against one computed from scratch."""

import random

import pytest

from muxd.views.join import Join
from muxd_client.views import evaluate
from tests.views.apps import APPS, SPAN, working

INPUTS = ("configmaps", "secrets")
CHOICES = {
    "namespace": ["", "a", "b"],
    "name": ["", "", "", "x"],
    "labels": ["", "k=1", "k in (1,2)", "k!=1", "!k", "k>1", "((("],
    "outputs": ["p", "q,r", "p,q,r,s", "t", "t,t", ""],
}


def write(cluster, chance):
    resource, namespace, name = map(chance.choice, (INPUTS, "ab", "xyz"))
    if chance.random() < 0.15 and cluster.get(resource, name, namespace):
        return cluster.delete(resource, name, namespace)
    labels = chance.choice([{}, {"k": "1"}, {"k": "2"}, {"k": "1", "hidden": ""}])
    data = {key: chance.choice(values) for key, values in CHOICES.items()}
    return cluster.apply(resource, name, namespace, labels, data=data, user=chance.choice("uv"))


async def compare(sim, muxd, seed):
    cluster, chance, writable = sim.cluster, random.Random(seed), bool(seed % 2)
    async with working(muxd, writable=writable):
        reader = await muxd.subscribe(APPS.name).synced()
        written = []
        for _ in range(200):
            written.append(write(cluster, chance))
            if chance.random() < 0.2:
                cluster.apply("services", "unwatched")
        await reader.reached(cluster.apply("configmaps", "last") * SPAN)
    events = [event for event in reader.events if event.name]
    assert [e.revision for e in events] == sorted({e.revision for e in events})
    assert not reader.resets
    served = {}
    for revision in written:
        while events[0].revision // SPAN <= revision:
            event = events.pop(0)
            key, value = f"{event.namespace}/{event.name}", (event.object["status"], event.audience)
            assert (event.type == "ADDED") == (key not in served)
            if event.type == "DELETED":
                del served[key]
            else:
                assert writable or served.get(key) != value, "an unchanged output was sent"
                served[key] = value
        state = {r: [s.decode() for s in cluster.state(r, revision).values()] for r in INPUTS}
        outputs = evaluate(APPS, state).outputs
        expected = {key: (o.object["status"], o.audience) for key, o in outputs.items()}
        assert served == expected, f"the view differs at {revision}"


@pytest.mark.parametrize("seed", range(4))
async def test_the_view_is_right_at_every_revision(sim, muxd, seed):
    await compare(sim, muxd, seed)


async def test_it_notices_a_join_that_ignores_deletions(sim, muxd, monkeypatch):
    apply = Join.apply

    def forgetful(join, input, key, record):
        affected = yield from apply(join, input, key, record)
        return affected if record else {}

    monkeypatch.setattr(Join, "apply", forgetful)
    with pytest.raises(AssertionError, match="the view differs"):
        await compare(sim, muxd, 0)
