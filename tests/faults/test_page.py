import re


def test_every_test_that_the_page_of_faults_names_exists(pytestconfig):
    page = (pytestconfig.rootpath / "docs/faults.md").read_text()
    rows = [row for row in page.splitlines() if re.match(r"\| (?!Fault )", row)]
    assert rows
    for row in rows:
        named = re.findall(r"`([\w/.]*)::(\w+)`", row)
        assert len(named) == row.count("::") > 0, row
        source = ""
        for file, name in named:  # A name without a file is in the one before it.
            source = (pytestconfig.rootpath / "tests" / file).read_text() if file else source
            assert f"def {name}(" in source, name
