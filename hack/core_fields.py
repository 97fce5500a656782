"""A mypy plugin: only `muxd.core` may assign a field of one of its objects."""

from collections.abc import Callable

from mypy.plugin import AttributeContext, Plugin
from mypy.types import Type

_CORE = "muxd.core."


class CoreFields(Plugin):
    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        def check(context: AttributeContext) -> Type:
            module = context.api.tree.fullname  # type: ignore[attr-defined]
            if context.is_lvalue and not module.startswith(_CORE):
                context.api.fail(f"only the core may assign {fullname}", context.context)
            return context.default_attr_type

        return check if fullname.startswith(_CORE) else None


def plugin(version: str) -> type[Plugin]:
    return CoreFields
