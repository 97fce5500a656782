"""Views on virtual time, with the SDK's worker at the other end of a stream in memory."""

import asyncio

from muxd.aio.tasks import now
from muxd.api.errors import HubError
from muxd.rpc import derive
from muxd.views import Views
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.views._session import Session
from tests.drivers.rig import Rig


class Stream:
    def __init__(self, view):
        self._session, self._requests = Session(view), asyncio.Queue()
        self._requests.put_nowait(self._session.begin())
        self.sent = []  # How many tasks each message had.
        self.news = []  # "built", and each condition's state with whether the view is served.
        self.built = 0  # The last revision that it was told.
        self.message = ""  # The last condition's.
        self.answering = asyncio.Event()
        self.answering.set()

    async def send_initial_metadata(self, _):
        pass

    async def read(self):
        request = await self._requests.get()
        await self.answering.wait()
        return request.SerializeToString()

    async def write(self, data):
        response = pb.DeriveResponse.FromString(data)
        self.sent.append(len(response.tasks))
        if response.HasField("built"):
            self.news.append("built")
            self.built = response.built.revision
        if response.HasField("condition"):
            state = pb.SourceState.Name(response.condition.state).removeprefix("SOURCE_STATE_")
            self.news.append(state.lower() + " served" * response.condition.served)
            self.message = response.condition.message
        for request in self._session.receive(response):
            self._requests.put_nowait(request)

    async def leave(self):
        self.task.cancel()
        await asyncio.wait([self.task])


class ViewRig(Rig):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.views = Views(self.hub, self.session)

    async def __aenter__(self):
        await super().__aenter__()
        self.views.restore()
        return self

    def register(self, view) -> Stream:
        stream = Stream(view)
        serving = derive.serve(self.views, stream, "w", self.tasks)
        stream.task = self.tasks.spawn(serving, "w", HubError)
        return stream

    async def work(self, view) -> Stream:
        """Returns once the view is built."""
        stream, began = self.register(view), now()
        while "built" not in stream.news:
            assert now() < began + 120, f"it is never built: {stream.message}"
            await asyncio.sleep(0.1)
        return stream
