"""The checks that every registered section must pass."""

import json
from html.parser import HTMLParser

import polars as pl
import pytest
from msgspec.structs import replace

from robust_agent.core import times
from robust_agent.evidence.page import index_page
from robust_agent.render.prometheus import as_text, joined
from robust_agent.sections.base import SECTIONS
from robust_agent.sections.measuring import compute_results
from tests.monitoring.scrapes import Scrape
from tests.monitoring.tasks import MODELS, task_log, task_model
from tests.render import samples
from tests.render.test_markdown import parsed, text_of
from tests.support.models import open_agent

TEXT = f"{samples.MARKUP}\x1b[31m"
FORMATS = ("text", "markdown", "html", "json")
each_section = pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.name)


def agent_with_rows(folder, task, rows=300):
    """Its goal, a segment's value, a version and a logged field are named with markup."""
    model = task_model(folder, task)
    model["goals"][0]["name"] = samples.MARKUP
    agent = open_agent(folder, "sqlite:///test.db", model)
    if rows:
        log = task_log(task, rows, seed=2).with_columns(
            pl.col("region").replace("west", TEXT), pl.lit(1).alias(TEXT)
        )
        agent.ingest("churn", log)
        agent.ingest("churn", log.head(50).drop("version", "outcome"), version=TEXT, shadow=True)
    return agent


def scrape(agent):
    with agent.caught_up("churn") as context:
        results = compute_results(context, ["7d"], agent.config.interval, None)
    return Scrape(joined([as_text(results.series, results.windows["7d"].series)])), context.failures


def shown(agent, report, formats=FORMATS):
    pages = {form: report.render(form, everything=True) for form in formats}
    return pages | {"pack": index_page(report, agent.config, {"churn": []})}


def with_evidence(report):
    kinds = {"trials": samples.trial, "incidents": samples.incident, "audits": samples.audit}
    evidence = {name: [make()] for name, make in (kinds | {"benchmarks": samples.benchmark}).items()}
    return replace(report, models={"churn": replace(report.models["churn"], **evidence)})


def tags(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: found.append(tag)
    parser.feed(page)
    return found


def test_names_and_places_are_their_own():
    assert (
        len({section.name for section in SECTIONS})
        == len({section.place for section in SECTIONS})
        == len(SECTIONS)
    )


def test_all_can_show_a_model_without_rows(tmp_path):
    with agent_with_rows(tmp_path, "binary", rows=0) as agent:
        report = agent.report()
        pages, (gauges, failures) = shown(agent, report), scrape(agent)
    assert report.models["churn"].failures == failures == {}
    assert all("No predictions were logged" in page for page in pages.values())
    assert (gauges.one("window_predictions"), gauges.one("accuracy")) == (0, None)


@pytest.mark.long
@pytest.mark.parametrize("task", MODELS)
def test_all_show_each_task_and_leave_users_text_as_text(tmp_path, task):
    with agent_with_rows(tmp_path, task) as agent:
        report = with_evidence(agent.report())
        pages, (gauges, failures) = shown(agent, report), scrape(agent)
    assert report.models["churn"].failures == failures == {}
    assert TEXT in json.loads(pages["json"])["models"]["churn"]["versions"]
    assert TEXT in gauges.by("segment_predictions", "value")
    assert samples.MARKUP in pages["text"] and "\x1b" not in pages["text"] + pages["markdown"] + pages["html"]
    markdown = parsed(pages["markdown"])
    assert samples.MARKUP in text_of(markdown)
    assert not {element.tag for element in markdown.iter()} & {"img", "a", "strong", "script"}
    for page, scripts in ((pages["html"], 1), (pages["pack"], 0)):
        found = tags(page)
        assert "img" not in found and found.count("script") == scripts and "{{7*7}}" in page


@pytest.fixture(scope="module")
def well(tmp_path_factory):
    """An agent on a stopped clock, with its report and its gauges."""
    with (
        agent_with_rows(tmp_path_factory.mktemp("sections"), "binary") as agent,
        pytest.MonkeyPatch.context() as patch,
    ):
        now = times.now()
        patch.setattr(times, "now", lambda: now)
        yield agent, agent.report(), scrape(agent)[0]


def broken(*_):
    raise ZeroDivisionError("planted")


@pytest.mark.long
@each_section
def test_its_failure_is_named_and_spares_the_others(well, monkeypatch, section):
    agent, whole, all_gauges = well
    monkeypatch.setattr(section, "assess", broken)
    report = agent.report()
    model, pages = report.models["churn"], shown(agent, report, ("markdown", "html"))
    gauges, failures = scrape(agent)
    assert model.failures == {section.name: "ZeroDivisionError: planted"}
    assert all("planted" in page for page in pages.values())
    assert "No goals are set" not in model.conclusion and (model.verdict == "undecided" or model.goals)
    spared = {"metrics": "performance", "goals": "goals", "segments": "segments", "timeline": "timeline"}
    for field, owner in spared.items():
        assert (getattr(model, field) == getattr(whole.models["churn"], field)) == (owner != section.name)
    # No gauge takes another value for want of it, and one that goes missing has its cause.
    assert all(sample in all_gauges.samples for sample in gauges.samples)
    assert set(failures) == {section.name} or (not failures and gauges.samples == all_gauges.samples)


@each_section
def test_its_failure_to_show_itself_is_named_too(well, monkeypatch, section):
    report = with_evidence(well[1])
    model = report.models["churn"] = replace(report.models["churn"], failures={})
    monkeypatch.setattr(section, "blocks", broken)
    text = report.render("markdown")
    assert list(model.failures) == [section.name] and "planted" in text
    assert ("### Goals" in text) == (section.name != "goals")


@pytest.mark.parametrize(("weights", "said"), [([0.1, 2.7], True), ([0, 1], True), ([1, 1], False)])
def test_weighted_rows_are_said_to_be_so_in_every_format(tmp_path, weights, said):
    log = task_log("binary", 60, seed=2).with_columns(sample_weight=pl.Series(weights * 30))
    log = log.with_columns(
        censored=pl.col("outcome").is_null(), error=pl.when(pl.col("outcome").is_null()).then(True)
    )
    with open_agent(tmp_path, "sqlite:///test.db") as agent:
        agent.ingest("churn", log)
        pages = shown(agent, agent.report())
    assert {"weigh rows by sample_weight" in page for page in pages.values()} == {said}
    missed = log.filter(outcome="leave", prediction="stay")["sample_weight"].sum()
    assert f"<b>leave</b> taken for <b>stay</b>, {round(missed, 1):g} times" in pages["html"]
