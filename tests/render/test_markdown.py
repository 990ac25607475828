"""Read back with GitHub's own parser."""

import re
from xml.etree import ElementTree

import cmarkgfm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from robust_agent.render.markdown import as_markdown, literal
from robust_agent.render.terminal import printable
from tests.render.samples import CATEGORY, INPUT, MODEL

PIECES = [
    *"\\`*_{}[]()<>#+-.!|~&$:=@%\"' \n\ta1é",
    *("www.example.org", "https://example.org", "me@example.org", "<b>", "&amp;", ":tada:", "GH-1", "1. "),
    *("```", "---", "[x] ", "[^1]", "`robust-agent rejects`"),
]


def parsed(markdown):
    html = cmarkgfm.github_flavored_markdown_to_html(markdown, cmarkgfm.Options.CMARK_OPT_UNSAFE)
    return ElementTree.fromstring(f"<body>{html}</body>")


def text_of(element):
    return "".join(element.itertext())


def outside_code(element):
    """What a host goes on to search for mentions, references, emoji and formulas."""
    own = "" if element.tag == "code" else element.text or ""
    return " ".join([own, *(f"{outside_code(child)} {child.tail or ''}" for child in element)])


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip))
def test_any_text_stays_text_wherever_it_stands(text):
    shown = printable(text).strip()
    for frame, path in {
        "{}": "p",
        "- {}": "ul/li",
        "## {}": "h2",
        "| a |\n|-|\n| {} |": "table/tbody/tr/td",
    }.items():
        (element,) = parsed(frame.format(literal(text))).findall(path)
        assert text_of(element).replace("`robust-agent rejects`", "robust-agent rejects") == shown.replace(
            "`robust-agent rejects`", "robust-agent rejects"
        )
        assert {child.tag for child in element} <= {"code"}
        assert not re.search(r"[@#$]|:tada:|\bGH-1", outside_code(element))


def test_ordinary_words_and_figures_are_left_alone():
    text = "roc_auc -0.034 (-0.040 to +0.010) on 30,455 labels, 90% of rows; `robust-agent rejects` says why."
    assert literal(text) == text


@pytest.mark.long
def test_the_report_leads_with_its_verdict_and_keeps_names_as_text(report):
    page = parsed(as_markdown(report))
    assert text_of(page[0]) == f"❌ {MODEL}: VIOLATED"
    assert {CATEGORY, INPUT} <= {text_of(cell) for cell in page.iter("td")}
    assert not {element.tag for element in page.iter()} & {"a", "img", "script", "strong", "em", "ol", "pre"}


def test_everything_explains_each_metric(report):
    assert "Matthews correlation" not in as_markdown(report)
    assert "Matthews correlation" in as_markdown(report, everything=True)


def test_a_fleet_fits_in_one_comment_with_the_worst_first(report, model):
    models = {f"model-{number}": replace(model, verdict="met", goals=[]) for number in range(49)} | {
        "broken": model
    }
    markdown = as_markdown(replace(report, models=models))
    page = parsed(markdown)
    assert len(markdown) < 65_536
    assert len(page[0].findall("tbody/tr")) == 50
    assert text_of(page.find("h2")) == "❌ broken: VIOLATED"
    assert f"details of {50 - len(page.findall('h2'))} more" in text_of(page[-1])
