"""The example server and its sidecar as processes, as in a Pod."""

import asyncio
import contextlib
import itertools
import threading

from tests.harness.api import Api
from tests.harness.example import AggregatedServer
from tests.harness.proxy import FaultProxy
from tests.harness.serve import MuxdServer
from tests.harness.sparse import SparseProxy
from tests.harness.wait import until


class Replica:
    """muxd reads the cluster through a proxy, which has a thread of its own.

    With `wide`, the server does too, and both see 19-digit revisions.
    """

    def __init__(self, cluster, name, *flags, wide=False, deps=None, **settings):
        self._wide, self._deps = wide, deps
        self._cluster, self._name, self._flags, self._settings = cluster, name, flags, settings

    def __enter__(self):
        cluster, socket = self._cluster, f"unix:{self._cluster.directory}/{self._name}.sock"
        with contextlib.ExitStack() as stack:
            self._loop = stack.enter_context(contextlib.closing(asyncio.new_event_loop()))
            (thread := threading.Thread(target=self._loop.run_forever)).start()
            stack.callback(thread.join)
            stack.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            self._proxy = (SparseProxy if self._wide else FaultProxy)(cluster)
            self._run(self._proxy.__aenter__())
            stack.callback(lambda: self._run(self._proxy.__aexit__()))
            if self._wide:
                self._proxy.default_token = cluster.token
                self._flags = (*self._flags, f"--kubeconfig={self._proxy.kubeconfig}")

            settings = {"grpcListen": socket, **self._settings}
            name = f"{self._name}-muxd"
            self.muxd = MuxdServer(cluster.directory, self._proxy.kubeconfig, settings, name=name)
            self.server = AggregatedServer(
                cluster, f"--muxd={socket}", *self._flags, name=self._name, deps=self._deps
            )
            for process in self.muxd, self.server:
                stack.callback(process.stop)
                process.start()
            self.await_ready()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()
        assert not self.muxd.first_traceback()

    async def enter(self, stack):
        """Without holding up the caller's event loop."""
        await asyncio.to_thread(self.__enter__)
        stack.push_async_callback(asyncio.to_thread, self.__exit__)
        return self

    def await_ready(self):
        self._run(until(lambda: asyncio.to_thread(self.server.is_ready), 90, "the views"))

    def api(self):
        """Past the aggregator."""
        return Api(self.server.url, token=self._cluster.token, ca_file=self.server.ca_file)

    @contextlib.contextmanager
    def holding(self, resource):
        """Keeps a resource's events from muxd."""
        self._call(self._proxy.hold, resource)
        try:
            yield
        finally:
            self._call(self._proxy.release, resource)

    def _call(self, function, *arguments):
        async def call():
            function(*arguments)

        self._run(call())

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


@contextlib.asynccontextmanager
async def repeating(action, pause):
    """Calls `action` with 1, 2 and so on. One that is under way at the end may finish."""
    stop = asyncio.Event()

    async def repeat():
        for count in itertools.count(1):
            await action(count)
            if stop.is_set():
                return
            await asyncio.sleep(pause)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        stop.set()
        await task


def foreign_writer(api):
    return repeating(lambda n: api.apply("serviceaccounts", "foreign", labels={"n": str(n)}), 0.05)
