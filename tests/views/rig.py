"""Views on virtual time, with the SDK's worker at the other end of a stream in memory."""

import asyncio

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
        for request in self._session.receive(response):
            self._requests.put_nowait(request)


class ViewRig(Rig):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.views = Views(self.hub, self.session)

    async def work(self, view) -> Stream:
        """Returns once the view is built."""
        stream = Stream(view)
        stream.task = self.tasks.spawn(derive.serve(self.views, stream, "w", self.tasks), "w")
        while not ((source := self.source(view.name)) and source.serving):
            await asyncio.sleep(0.1)
        return stream
