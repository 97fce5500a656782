"""Writing a kubeconfig, and seeing what its credentials do."""

import base64

import pytest
import yaml

from muxd.api.upstream import UpstreamError
from muxd.kube.client import Client
from muxd.kube.credentials import Credentials

SECRET = "do-not-print-this"
NOWHERE = "https://127.0.0.1:1"  # For tests that load credentials and send nothing.
EXEC_API = "client.authentication.k8s.io/v1"


def document(cluster=None, user=None, name="main"):
    return {
        "clusters": [{"name": name, "cluster": {"server": NOWHERE, **(cluster or {})}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }


def write(path, cluster=None, user=None, name="main"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(document(cluster, user, name)))
    return path


def inline(path):
    return base64.b64encode(path.read_bytes()).decode()


async def connect(path):
    return Client(await Credentials.load(path, None), user_agent="test")


async def authorization(credentials):
    return (await credentials.identity.current()).authorization


async def who(client):
    """The user that kube-apiserver takes us for, which it names when it refuses a request."""
    with pytest.raises(UpstreamError) as refusal:
        await client.get("/api/v1/secrets")
    assert refusal.value.status == 403, refusal.value
    return str(refusal.value).split('User "')[1].split('"')[0]
