"""The same requests for a storage on a view and for a plain custom resource."""

import copy
import json
import random

import aiohttp

from tests.harness.api import ApiError

MERGE, JSON, APPLY = (
    f"application/{t}" for t in ("merge-patch+json", "json-patch+json", "apply-patch+yaml")
)
NAMES = "a", "b", "c"

_TEXT = {"type": "string"}
_SPEC = {
    "chart": _TEXT,
    "version": _TEXT | {"pattern": r"^[-+.\w]*$"},
    "viewers": {"type": "array", "items": _TEXT},
}
_STATUS = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
CRD = {
    "metadata": {"name": "databases.plain.example"},
    "spec": {
        "group": "plain.example",
        "names": {"plural": "databases", "kind": "Database"},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "selectableFields": [{"jsonPath": ".spec.version"}],
                "additionalPrinterColumns": [
                    {"name": "Version", "type": "string", "jsonPath": ".spec.version"}
                ],
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "properties": {
                            "spec": {"type": "object", "properties": _SPEC},
                            "status": _STATUS,
                        },
                    }
                },
            }
        ],
    },
}


class Side:
    """Sends requests to one of the two, and remembers every state that it was shown."""

    def __init__(self, api, group, namespace):
        self.api, self.version = api, f"{group}/v1"
        self.path = f"/apis/{group}/v1/namespaces/{namespace}/databases"
        self.seen = {}  # By name, oldest first.

    def new(self, name, **fields):
        metadata = {"name": name} | fields.pop("metadata", {})
        return {"apiVersion": self.version, "kind": "Database", "metadata": metadata, **fields}

    def read(self, name, age):
        """As it was shown that many answers ago."""
        states = self.seen.get(name) or [self.new(name)]
        return copy.deepcopy(states[max(len(states) - 1 - age, 0)])

    async def send(self, method, name="", body=None, kind="application/json", **params):
        """The status, and what the two must agree on."""
        data = (
            None
            if body is None
            else aiohttp.BytesPayload(json.dumps(body).encode(), content_type=kind)
        )
        try:
            status, answer = await self.api.exchange(
                method, f"{self.path}/{name}".rstrip("/"), data=data, params=params
            )
        except ApiError as error:
            return error.status, json.loads(error.body)["reason"]
        if answer["kind"] == "Database" and "dryRun" not in params:
            self.seen.setdefault(answer["metadata"]["name"], []).append(answer)
        return status, essence(answer)


def essence(answer):
    if answer["kind"] == "Status":
        return answer["status"], answer["details"]["name"]
    if answer["kind"] == "DatabaseList":
        return [essence(item) for item in answer["items"]]
    metadata = answer["metadata"]
    kept = {
        key: metadata.get(key) or None for key in ("name", "labels", "annotations", "finalizers")
    }
    owners = {
        entry["manager"]: sorted(fields)
        for entry in metadata.get("managedFields", ())
        if (fields := entry["fieldsV1"].get("f:spec", {}).keys() - {"."})
    }
    state = metadata.get("generation"), "deletionTimestamp" in metadata
    return answer["kind"], kept, state, answer.get("spec") or None, owners


def random_request(rng: random.Random):
    """A description, and how to send it to a side."""
    name, age = rng.choice(NAMES), rng.choice([0, 0, 0, 1, 3])
    spec = {"chart": "c", "version": rng.choice(["1", "2", "3", "4", "not one"])}
    metadata = rng.choice(
        [
            {},
            {},
            {"labels": {"tier": rng.choice(["x", "y", "not one"])}},
            {"annotations": {"note": "<é\n>"}},
            {"finalizers": ["test.example/keep"]},
            {"finalizers": []},
        ]
    )
    params = {"dryRun": "All"} if rng.random() < 0.15 else {}
    params["fieldManager"] = rng.choice(["one", "two"])
    force, precondition = rng.choice(["true", "false"]), rng.choice(["uid", "resourceVersion"])
    dry = {key: params[key] for key in params.keys() & {"dryRun"}}

    def known(side, key):
        return side.read(name, age)["metadata"].get(key, "1")

    def get(side):
        return side.send("GET", name)

    def listing(side):
        return side.send("GET", fieldSelector="spec.version!=1")

    def create(side):
        return side.send("POST", "", side.new(name, spec=spec, metadata=metadata), **params)

    def update(side):
        body = side.read(name, age)
        body["metadata"] |= metadata
        return side.send("PUT", name, body | {"spec": spec}, **params)

    def update_blindly(side):
        return side.send("PUT", name, side.new(name, spec=spec), **params)

    def merge(side):
        return side.send("PATCH", name, {"metadata": metadata, "spec": spec}, MERGE, **params)

    def merge_if_unchanged(side):
        patch = {"metadata": {"resourceVersion": known(side, "resourceVersion")}, "spec": spec}
        return side.send("PATCH", name, patch, MERGE, **params)

    def json_patch(side):
        version = known(side, "resourceVersion")
        test = {"op": "test", "path": "/metadata/resourceVersion", "value": version}
        patch = [test, {"op": "add", "path": "/spec", "value": spec}]
        return side.send("PATCH", name, patch, JSON, **params)

    def apply(side):
        body = side.new(name, spec=spec, metadata=metadata)
        return side.send("PATCH", name, body, APPLY, force=force, **params)

    def delete(side):
        return side.send("DELETE", name, **dry)

    def delete_if_unchanged(side):
        options = {"preconditions": {precondition: known(side, precondition)}}
        return side.send("DELETE", name, options | {"dryRun": [*dry.values()]})

    def delete_collection(side):
        return side.send("DELETE", labelSelector="tier=x", **dry)

    writes = [create, update, merge, merge_if_unchanged, json_patch, apply]
    rare = [get, listing, update_blindly, delete, delete_if_unchanged, delete_collection]
    request = rng.choice(2 * writes + rare)
    return (request.__name__, name, age, spec, metadata, params, force, precondition), request
