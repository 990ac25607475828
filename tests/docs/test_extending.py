"""`python -m tests.docs.test_extending` copies the examples of tests/extending into their page."""

import re

from tests.docs.manual import ROOT

PAGE = ROOT / "docs" / "extending.md"
QUOTE = re.compile(r"(\(\.\./(tests/extending/\w+\.py)\).*?```python\n).*?(```)", re.S)


def quoted(text):
    """Each link to an example is followed by a block, which holds the whole file."""
    return QUOTE.sub(lambda found: found[1] + (ROOT / found[2]).read_text() + found[3], text)


def test_the_page_quotes_every_example_exactly():
    text = PAGE.read_text()
    assert text == quoted(text), "run `python -m tests.docs.test_extending`"
    examples = {file for file in (ROOT / "tests/extending").glob("*.py") if not file.match("test_*")}
    assert {ROOT / path for _, path, _ in QUOTE.findall(text)} == examples


if __name__ == "__main__":
    PAGE.write_text(quoted(PAGE.read_text()))
