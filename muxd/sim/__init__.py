"""An in-memory cluster behind Kubernetes' HTTP list/watch protocol, with scriptable faults.

    async with Simulator() as sim:
        sim.write_kubeconfig(path)
        sim.faults.hold("configmaps")
        first = sim.cluster.apply("configmaps", "a", data={"k": "v"})
        second = sim.cluster.apply("secrets", "b")  # watchers hear of this one first
        sim.faults.release("configmaps")

It stands in for storage and the watch cache. It has no schemas, defaulting, admission, finalizers
or controllers, and converts no fields between versions or between the two Events APIs. It speaks
only JSON. Use it from the thread that runs its event loop.
"""

from muxd.sim.cluster import Cluster
from muxd.sim.faults import Faults
from muxd.sim.request import Request
from muxd.sim.resources import ResourceType
from muxd.sim.simulator import Simulator
from muxd.sim.storage import Change, Stored

__all__ = ["Change", "Cluster", "Faults", "Request", "ResourceType", "Simulator", "Stored"]
