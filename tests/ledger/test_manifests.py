"""deploy/ledger is accepted by a real API server, and its container works as written."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml

from muxd import __version__, ledger
from muxd.config import Address, Config
from tests.deploy.conftest import _definition
from tests.deploy.manifests import DEPLOY, apply, of_kind
from tests.harness.pki import Authority
from tests.harness.process import Server, free_ports, knock
from tests.harness.relay import port_of


@pytest.fixture(scope="module")
def objects(cluster):
    return list(yaml.safe_load_all(cluster.kubectl("kustomize", DEPLOY / "ledger")))


def test_the_api_server_takes_them(cluster, objects):
    kinds = [_definition(kind) for kind in ("Certificate", "Issuer", "ClusterIssuer")]
    kinds[-1]["spec"]["scope"] = "Cluster"
    names = apply(cluster, kinds)
    try:
        cluster.kubectl("wait", "--for=condition=Established", *names)
        others = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            for name in ("muxd", "cert-manager")
        ]
        apply(cluster, [*of_kind(objects, "Namespace"), *others])
        taken = apply(cluster, objects, "--dry-run=server", "--warnings-as-errors")
        assert len(taken) == len(objects)
    finally:
        cluster.kubectl("delete", *names)


async def test_the_container_relays(objects, etcd, authority, tmp_path):
    [daemon_set], [service] = of_kind(objects, "DaemonSet"), of_kind(objects, "Service")
    pod = daemon_set["spec"]["template"]
    [container], [port] = pod["spec"]["containers"], service["spec"]["ports"]
    assert container["image"].endswith(f":{__version__}")
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    certificates = {c["spec"]["secretName"]: c["spec"] for c in of_kind(objects, "Certificate")}

    # What kubeadm leaves on the node, and what cert-manager puts in a Secret.
    node = {file.name: file for file in authority.issue("healthcheck-client")}
    node["ca.crt"] = authority.cert_file
    issuer = Authority(tmp_path, "issuer")
    secret = dict(zip(("tls.crt", "tls.key"), issuer.issue("relay"), strict=True))
    secret["ca.crt"] = issuer.cert_file

    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    for mount in container["volumeMounts"]:
        volume, path = volumes[mount["name"]], tmp_path / mount["mountPath"].lstrip("/")
        if "hostPath" in volume:
            files = {path: node[Path(volume["hostPath"]["path"]).name]}
        else:
            host = "{name}.{namespace}.svc".format(**service["metadata"])
            assert host in certificates[volume["secret"]["secretName"]]["dnsNames"]
            files = {path / name: file for name, file in secret.items()}
        for target, file in files.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)

    address = Address(host="127.0.0.1", port=free_ports(1)[0])
    local = {f"$({variable['name']})": "127.0.0.1" for variable in container["env"]}
    local |= {"]:2379": f"]:{port_of(etcd.secure_url)}", "=/etc/": f"={tmp_path}/etc/"}
    local |= {f"]:{ports[port['targetPort']]}": f"]:{address.port}"}
    args = container["args"]
    for in_pod, here in local.items():
        assert any(in_pod in arg for arg in args), in_pod
        args = [arg.replace(in_pod, here) for arg in args]

    relay = Server(
        [sys.executable, "-m", "muxd", *args],
        log_file=tmp_path / "relay.log",
        probe=lambda: knock(str(address)),
    )
    cert_file, key_file = issuer.issue("muxd")
    tls = {"ledger_certfile": cert_file, "ledger_keyfile": key_file}
    config = Config(ledger=address, ledger_cafile=issuer.cert_file, **tls)
    async with relay.running(), ledger.connect(config) as client:
        assert await client.revision() == etcd.revision()
