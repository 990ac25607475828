import re
from itertools import pairwise
from urllib.parse import urlsplit

import pytest

from tests.docs.manual import PAGES, ROOT, inline, tokens


def links(page):
    """Each relative link's file and anchor."""
    for token in inline(page, "link_open", "image"):
        link = urlsplit(token.attrs.get("href") or token.attrs["src"])
        if not link.scheme:
            yield ((ROOT / page).parent / link.path if link.path else ROOT / page), link.fragment


def anchors(page):
    """As GitHub makes them."""
    headings = (text.content for opening, text in pairwise(tokens(page)) if opening.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file)


def test_the_readme_leads_to_every_page():
    assert {ROOT / page for page in PAGES[1:]} - {file for file, _ in links("README.md")} == set()
