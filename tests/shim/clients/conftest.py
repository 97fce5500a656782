import contextlib
import itertools

import pytest

from muxd.cli.kubeconfig import kubeconfig_for
from tests.harness import go, tools
from tests.harness.daemon import running
from tests.shim.clients.programs import Informer, Program


@pytest.fixture
async def stack(proxy):
    """Unwinds before the proxy, and so stops clients, then daemons, then their upstream."""
    async with contextlib.AsyncExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
def start(stack, proxy):
    """Starts a daemon, in front of the fault proxy unless given another kubeconfig."""
    return lambda kubeconfig=proxy.kubeconfig, **settings: stack.enter_async_context(
        running(kubeconfig, **settings)
    )


@pytest.fixture
async def muxd(start):
    return await start()


@pytest.fixture
def kubeconfig_of(tmp_path, namespace):
    """Writes what `muxd kubeconfig -n NAMESPACE` prints for a daemon."""
    numbers = itertools.count()

    def write(muxd):
        path = tmp_path / f"kubeconfig-{next(numbers)}"
        path.write_text(kubeconfig_for(muxd.daemon.http_address, namespace))
        return path

    return write


@pytest.fixture
def kubectl(stack, kubeconfig_of, tmp_path):
    program = tools.find("kubectl")

    def start(muxd, *arguments):
        flags = [f"--kubeconfig={kubeconfig_of(muxd)}", f"--cache-dir={tmp_path / 'cache'}"]
        return stack.enter_async_context(Program.running(program, *flags, *arguments, KUBERC="off"))

    return start


@pytest.fixture
def informer(stack, kubeconfig_of, namespace):
    program = go.build("tests/go/informer")

    def start(muxd, *, client="typed", watch_list):
        return stack.enter_async_context(
            Informer.running(
                program,
                f"-kubeconfig={kubeconfig_of(muxd)}",
                f"-namespace={namespace}",
                f"-client={client}",
                KUBE_FEATURE_WatchListClient=str(watch_list).lower(),
                # Lists at the revision of each watch-list, and panics if the two differ.
                KUBE_WATCHLIST_INCONSISTENCY_DETECTOR="true",
            )
        )

    return start
