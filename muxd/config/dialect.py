"""YAML as kubectl reads it, where PyYAML differs. The configuration and kubeconfigs share it."""

from typing import Any

import yaml

_MAX_DEPTH = 100
# To kubectl, a name like 2024-05-01 is not a date, and `=` is nothing special.
TEXT_TAGS = ("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value")


class Loader(yaml.SafeLoader):
    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """PyYAML would take many seconds to reach the daemon's own recursion limit."""
        if self._depth == _MAX_DEPTH:
            raise RecursionError
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def scan_to_next_token(self) -> None:
        """PyYAML refuses every tab between tokens. YAML refuses only those that indent."""
        while True:
            super().scan_to_next_token()
            if self.peek() != "\t" or (self.allow_simple_key and not self.flow_level):
                return
            self.forward()

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        """Join the surrogate pairs that JSON writes, and refuse escapes that are no character."""
        mark = self.get_mark()
        try:
            token: yaml.ScalarToken = super().scan_flow_scalar(style)
            token.value = token.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except (ValueError, OverflowError):
            raise invalid("an escape is not a Unicode character", mark) from None
        return token


def invalid(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def unseen_cause(error: Exception) -> str:
    """A likely cause that an editor does not show, if there is one. It quotes nothing."""
    mark = getattr(error, "problem_mark", None)
    if mark is None or not mark.buffer:
        return ""
    if mark.buffer[mark.pointer : mark.pointer + 1] == "\t":
        return f"line {mark.line + 1} is indented with a tab"
    # What is pasted from a web page has these. The parser may stumble only on the next line.
    lines = mark.buffer.splitlines()
    for number in range(max(mark.line - 1, 0), min(mark.line + 1, len(lines))):
        if "\N{NO-BREAK SPACE}" in lines[number]:
            return f"line {number + 1} has a no-break space"
    return ""
