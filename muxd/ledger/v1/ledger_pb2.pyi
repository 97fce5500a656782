from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FollowRequest(_message.Message):
    __slots__ = ("after", "secret")
    AFTER_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    after: int
    secret: bytes
    def __init__(self, after: _Optional[int] = ..., secret: _Optional[bytes] = ...) -> None: ...

class FollowResponse(_message.Message):
    __slots__ = ("after", "through", "entries")
    class Entry(_message.Message):
        __slots__ = ("revision", "directory", "namespace", "name")
        REVISION_FIELD_NUMBER: _ClassVar[int]
        DIRECTORY_FIELD_NUMBER: _ClassVar[int]
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        revision: int
        directory: str
        namespace: str
        name: bytes
        def __init__(self, revision: _Optional[int] = ..., directory: _Optional[str] = ..., namespace: _Optional[str] = ..., name: _Optional[bytes] = ...) -> None: ...
    AFTER_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    after: int
    through: int
    entries: _containers.RepeatedCompositeFieldContainer[FollowResponse.Entry]
    def __init__(self, after: _Optional[int] = ..., through: _Optional[int] = ..., entries: _Optional[_Iterable[_Union[FollowResponse.Entry, _Mapping]]] = ...) -> None: ...

class RevisionRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RevisionResponse(_message.Message):
    __slots__ = ("revision",)
    REVISION_FIELD_NUMBER: _ClassVar[int]
    revision: int
    def __init__(self, revision: _Optional[int] = ...) -> None: ...

class HoldsRequest(_message.Message):
    __slots__ = ("directory", "key", "uid", "revision", "at")
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    directory: str
    key: str
    uid: str
    revision: int
    at: int
    def __init__(self, directory: _Optional[str] = ..., key: _Optional[str] = ..., uid: _Optional[str] = ..., revision: _Optional[int] = ..., at: _Optional[int] = ...) -> None: ...

class HoldsResponse(_message.Message):
    __slots__ = ("holds",)
    HOLDS_FIELD_NUMBER: _ClassVar[int]
    holds: bool
    def __init__(self, holds: _Optional[bool] = ...) -> None: ...
