"""The views that workers have registered, by name."""

from muxd.aio.slices import Share
from muxd.api.errors import Invalid, Taken
from muxd.api.resource import BUILT_IN_GROUPS
from muxd.hub import ClusterSession, Hub
from muxd.views.definition import Definition, Worker
from muxd.views.driver import ViewDriver, ViewStatus, caller_of
from muxd.views.memory import Memory

MAX_VIEWS = 256


class Views:
    def __init__(self, hub: Hub, session: ClusterSession) -> None:
        self._hub = hub
        self._session = session
        self._views: dict[str, ViewDriver] = {}
        self._memory = Memory(session.facts, secrets=session.config.state_secrets)

    def restore(self) -> None:
        """The last process's views are there from the start, so that their clients wait."""
        for definition in self._memory.restore():
            self._add(definition)

    def status(self) -> list[ViewStatus]:
        return [view.status() for _, view in sorted(self._views.items())]

    def share(self, definition: Definition) -> Share:
        """The turns of a view's work, from reading its inputs to publishing its outputs."""
        return self._hub.turns.share(caller_of(definition))

    async def serve(self, definition: Definition, worker: Worker) -> None:
        """Register a view and keep it built. Ends only by cancellation or a HubError."""
        resource, fields = definition.resource, definition.fields
        if not ((view := self._views.get(resource.name)) and view.source.epoch):
            installed = await self._hub.is_installed(resource.group, resource.plural)
            if installed or resource.group in BUILT_IN_GROUPS:
                raise Invalid(f"a view cannot be named {resource.name}: that is the cluster's")
        view = self._views.get(resource.name)
        if view and view.worker:
            raise Taken(f"{resource.name} already has a worker: {view.worker.name}")
        if view is None and len(self._views) >= MAX_VIEWS:
            raise Invalid(f"muxd takes at most {MAX_VIEWS} views")
        if not view or view.source.resource != resource or view.definition.fields != fields:
            view = self._add(definition)
        worker.accept()
        await view.work(definition, worker)

    def _add(self, definition: Definition) -> ViewDriver:
        view = ViewDriver(definition, self._hub, self._session, self._memory, self._remove)
        self._views[view.source.name] = view
        self._hub.adopt(view)
        return view

    def _remove(self, view: ViewDriver) -> None:
        del self._views[view.source.name]
        self._memory.forget(view.source.name)
        self._hub.disown(view)
