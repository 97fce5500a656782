import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def unindented(text):
    return re.sub(r"^\t+", "", text, flags=re.MULTILINE)


def test_each_snippet_of_the_guide_is_tested_code():
    files = [*ROOT.glob("examples/apiserver/*.go"), *ROOT.glob("clients/go/viewrest/*_test.go")]
    code = unindented("".join(file.read_text() for file in files))
    snippets = re.findall(r"```go\n(.*?)```", (ROOT / "docs/views.md").read_text(), re.DOTALL)

    assert snippets
    assert [snippet for snippet in snippets if unindented(snippet) not in code] == []
