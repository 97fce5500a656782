"""import-linter contracts that list what is allowed. The built-in ones list what is not."""

import sys

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class OnlyImports(Contract):
    """`package` imports only itself, the standard library and the `allowed` top-level packages."""

    package = fields.StringField()
    allowed = fields.SetField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        allowed = {self.package, *self.allowed, *sys.stdlib_module_names}
        strays = sorted(
            f"{module} -> {imported}"
            for module in {self.package, *graph.find_descendants(self.package)}
            for imported in graph.find_modules_directly_imported_by(module)
            if imported.partition(".")[0] not in allowed
        )
        return ContractCheck(kept=not strays, metadata={"strays": strays})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for stray in check.metadata["strays"]:
            output.print_error(stray)


class Table(Contract):
    """Each row of `rows` is a part of `package`, a colon, and the other parts that it may import.

    A part with a dot after it gives only what its `__init__` exports. Every part needs a row.
    """

    package = fields.StringField()
    rows = fields.ListField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        table = {part: rest.split() for part, _, rest in (r.partition(":") for r in self.rows)}
        prefix, strays = f"{self.package}.", []
        for module in sorted(graph.find_descendants(self.package)):
            part = module.split(".")[1]
            if part not in table:
                strays.append(f"{module} has no row")
                continue
            for imported in sorted(graph.find_modules_directly_imported_by(module)):
                name = imported.removeprefix(prefix)
                allowed = (
                    name.partition(".")[0] in (part, *table[part]) or f"{name}." in table[part]
                )
                if imported.startswith(prefix) and not allowed:
                    strays.append(f"{module} -> {imported}")
        return ContractCheck(kept=not strays, metadata={"strays": strays})

    render_broken_contract = OnlyImports.render_broken_contract
