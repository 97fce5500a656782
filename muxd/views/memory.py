"""What is known of each view across restarts: its names and its checkpoint, but no object."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from muxd.api.errors import Invalid
from muxd.api.facts import Facts
from muxd.api.fields import Field
from muxd.api.resource import Resource
from muxd.core.course import Checkpoint
from muxd.views.definition import Definition

_KIND = "view"


class _Fact(msgspec.Struct):
    """The names in it, at any depth, are part of the state directory's format."""

    resource: Resource
    code_version: str
    fields: list[str]
    secret: bool  # It reads Secrets. A digest of its outputs could confirm a guess at one.
    checkpoint: Checkpoint


_decode = msgspec.json.Decoder(_Fact).decode


class Memory:
    def __init__(self, facts: Facts, *, secrets: bool) -> None:
        self._facts, self._secrets = facts, secrets

    def restore(self) -> Iterator[Definition]:
        """Those of the last process, without their inputs."""
        for name, value in list(self._facts.of(_KIND).items()):
            try:
                fact = _decode(value)
                definition = Definition(
                    resource=fact.resource,
                    code_version=fact.code_version,
                    inputs=(),
                    fields=tuple(map(Field, fact.fields)),
                )
            except (msgspec.DecodeError, Invalid):
                self.forget(name)
            else:
                self._put(fact)  # --state-secrets may have been turned off.
                yield definition

    def recall(self, name: str) -> Checkpoint | None:
        value = self._facts.of(_KIND).get(name)
        return _decode(value).checkpoint if value else None

    def keep(self, definition: Definition, checkpoint: Checkpoint, *, secret: bool) -> None:
        fields = [field.name for field in definition.fields]
        self._put(_Fact(definition.resource, definition.code_version, fields, secret, checkpoint))

    def distrust(self, name: str) -> None:
        if value := self._facts.of(_KIND).get(name):
            fact = _decode(value)
            self._put(replace(fact, checkpoint=replace(fact.checkpoint, sound=False)))

    def forget(self, name: str) -> None:
        self._facts.drop(_KIND, name)

    def _put(self, fact: _Fact) -> None:
        if fact.secret and not self._secrets:
            fact.checkpoint = replace(fact.checkpoint, outputs=None)
        self._facts.put(_KIND, fact.resource.name, msgspec.json.encode(fact))
