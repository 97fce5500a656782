import pytest

from tests.harness.pki import Authority
from tests.ledger.rig import etcd_in


@pytest.fixture(params=["direct", "relayed"])
def route(request):
    return request.param


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("pki"), "etcd-ca")


@pytest.fixture(scope="session")
def etcd(tmp_path_factory, authority):
    """With no API server, so that only the test writes."""
    with etcd_in(tmp_path_factory.mktemp("etcd"), authority=authority) as server:
        yield server
