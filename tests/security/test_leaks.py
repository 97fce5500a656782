"""Tokens and the content of Secrets stay out of all that an operator can read."""

import base64
import logging
import secrets

from muxd_client.v1 import muxd_pb2 as pb
from tests.harness.wait import until
from tests.security.callers import READ, TABLE, bearer, code_of


async def test_nothing_secret_in_logs_metrics_or_status(
    secure, proxy, cluster, api, namespace, tenant, nobody, caplog
):
    caplog.set_level(logging.DEBUG)
    content, bad_token = secrets.token_hex(12), secrets.token_hex(12)
    encoded = base64.b64encode(content.encode()).decode()
    secret = {"metadata": {"generateName": "s-"}, "data": {"key": encoded}}
    await api.create("secrets", secret, namespace=namespace)
    await tenant.grant(READ, "secrets")
    muxd = await secure(proxy.kubeconfig, forward_writes=True, auth_cache_ttl=0.01)
    selection = pb.Selection(resource="secrets", namespaces=[namespace])
    path = f"/api/v1/namespaces/{namespace}/secrets"
    tokens = tenant.token, nobody.token, bad_token, cluster.token

    async def use() -> None:
        for token in tokens:
            await code_of(muxd.list(token, selection))
            await muxd.http.ask(path, token)
            await muxd.http.ask(path, token, headers=TABLE)
            await muxd.http.ask(path, token, "POST", json=secret)

    async def report() -> str:
        status = await muxd.rpc.Status(pb.StatusRequest(), metadata=bearer(cluster.token))
        return f"{status} {(await muxd.http.ask('/metrics', cluster.token)).text}"

    watch = muxd.watch(tenant.token, selection)
    await watch.read()
    assert encoded in (await muxd.http.ask(path, tenant.token)).text
    await use()
    reports = await report()
    # Errors are where a request or an answer is most likely to be quoted.
    logged = len(caplog.records)
    proxy.garble("secrets")
    proxy.offline()
    await use()
    await until(lambda: len(caplog.records) > logged)
    proxy.online()
    reports += await report()
    watch.cancel()

    assert tenant.user in reports and "muxd_" in reports and "secrets" in caplog.text
    for hidden in content, encoded, *tokens:
        assert hidden not in reports + caplog.text
