"""Admits workers, and keeps their views."""

from muxd.api.errors import Invalid, Taken
from muxd.api.resource import BUILT_IN_GROUPS
from muxd.config import Config
from muxd.hub import Hub
from muxd.hub.asking import asking_upstream
from muxd.views.definition import Definition, Worker
from muxd.views.runner import ViewRunner, ViewStatus

MAX_VIEWS = 256


class Views:
    def __init__(self, hub: Hub, config: Config) -> None:
        self._hub = hub
        self._config = config
        self._views: dict[str, ViewRunner] = {}

    def status(self) -> list[ViewStatus]:
        return [view.status() for _, view in sorted(self._views.items())]

    async def serve(self, definition: Definition, worker: Worker) -> None:
        """Register a view and keep it built. Ends only by cancellation or a HubError."""
        resource = definition.resource
        if resource.name not in self._views:
            await self._require_free_name(definition)
        view = self._views.get(resource.name)
        if view and view.worker:
            raise Taken(f"{resource.name} already has a worker: {view.worker.name}")
        if view is None and len(self._views) >= MAX_VIEWS:
            raise Invalid(f"muxd takes at most {MAX_VIEWS} views")
        if view is None or (view.resource, view.definition.fields) != (resource, definition.fields):
            view = self._views[resource.name] = ViewRunner(definition, self._hub, self._config)
            self._hub.sources.adopt(view)
        worker.accept()
        await view.work(definition, worker)

    async def _require_free_name(self, definition: Definition) -> None:
        resource = definition.resource
        async with asking_upstream():
            real = await self._hub.sources.discovery.find(resource.group, resource.plural)
        if real or resource.group in BUILT_IN_GROUPS:
            raise Invalid(f"a view cannot be named {resource.name}: that is the cluster's")
