"""Audits drawn and labelled on the page."""

import json
import random
import re
from html import unescape

import httpx
import polars as pl
import pytest
from typer.testing import CliRunner

from robust_agent.cli import app
from robust_agent.core.times import BEGINNING, END
from robust_agent.sections.audits import store
from robust_agent.sections.audits.hooks import full_reports
from tests.pages import site
from tests.pages.site import ODD, drawn, links, markup, recorded, texts
from tests.sections.audits import support
from tests.support.models import BINARY
from tests.support.servers import eventually

ANIMALS = [ODD, "cat", "dog"]
LOG = site.log(300).drop("outcome")
PLAIN = LOG.drop("score")


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    models = {
        "churn": BINARY,
        "mirror": BINARY,
        "animal": {"task": "multiclass", "classes": ANIMALS, "outcomes": {"out_of_scope": ["blurred"]}},
        "tags": {"task": "multilabel", "classes": ANIMALS},
        "price": {"task": "regression"},
        "search": {"task": "ranking"},
        "chat": {
            "task": "freeform",
            "metrics": [{"name": name, "measurement": name} for name in ("fair", "stars")],
        },
    }
    rows = {
        "churn": LOG,
        "mirror": LOG.with_columns(prediction=site.WRONG, score=1 - pl.col("score"), outcome="prediction"),
        "animal": pl.concat([site.log(1, 9, prefix="old").select(PLAIN.columns), PLAIN]).with_columns(
            prediction=pl.lit("cat")
        ),
        "tags": PLAIN.with_columns(prediction=pl.lit(["cat"])),
        "price": PLAIN.with_columns(prediction=10.0),
        "search": PLAIN.with_columns(prediction=pl.lit(["dog", ODD, "cat"])),
        "chat": PLAIN.with_columns(prediction=pl.lit(ODD)),
    }
    folder = tmp_path_factory.mktemp("office")
    with site.serving(folder, {name: dict(its) for name, its in models.items()}, rows) as running:
        running.config = folder / "robust-agent.yaml"
        yield running


class Reviewer:
    def __init__(self, office, audit, name, rows="shared"):
        self.http = office.http
        self.page = self.http.post(
            f"{audit}/review", data={"reviewer": name, "rows": rows}, follow_redirects=True
        )

    @property
    def row(self):
        return self.page.url.params.get("row")

    @property
    def id(self):
        return re.search(r">id (\w+)<", self.page.text)[1]

    def send(self, **form):
        self.page = self.http.post(self.page.url, data=form, follow_redirects=True)
        return self

    def open(self, row):
        self.page = self.http.get(self.page.url.copy_set_param("row", row))
        return self


def stored(office, audit):
    with office.agent.database.session() as session:
        return store.named(session, audit.rpartition("/")[2])


def report(office, audit):
    its = stored(office, audit)
    with office.agent.caught_up(its.model) as context:
        return next(one for one in full_reports(context, BEGINNING, END) if one.name == its.name)


@pytest.mark.long
def test_the_page_gives_what_a_filled_sheet_gives(office, tmp_path):
    truth, reports = site.log(300), []
    for way in ("sheet", "page"):
        (folder := tmp_path / way).mkdir()
        with site.serving(folder, {"churn": dict(BINARY)}, {"churn": LOG}) as running:
            path = folder / "audit.csv"
            support.drawn(running.agent, path, 0, 4 * 10**15, size=12)
            if way == "sheet":
                support.recorded(running.agent, path, support.filled(path, truth))
            else:
                reviewer = Reviewer(running, "/models/churn/audits/audit-1", "A")
                while reviewer.row:
                    reviewer.send(choice=truth.filter(id=reviewer.id)["outcome"][0])
                # The draw, and the answers together.
                eventually(lambda: recorded(running.agent).count("audit") == 2)
            reports.append(report(running, "audit-1"))
    assert reports[0].labelled == reports[1].labelled == 12
    assert reports[0].metrics == reports[1].metrics


def test_no_response_depends_on_the_models_answers_or_on_anyone_elses(office, tmp_path):
    """The two models have the same inputs, and opposite predictions, scores, outcomes and colleagues."""
    seen = []
    for model, other in (("churn", "stay"), ("mirror", "leave")):
        with office.agent.caught_up(model) as context:
            row = LOG.row(0, named=True)
            since = support.from_datetime(row["timestamp"])
            name = support.draw(context, since, since + 1, tmp_path / f"{model}.csv", blind=False).report.name
        audit = f"/models/{model}/audits/{name}"
        Reviewer(office, audit, "colleague").send(choice=other)
        reviewer = Reviewer(office, audit, "me", "every")
        pages = [office.http.get(f"{audit}/review"), reviewer.page, reviewer.send(typed="odd").page]
        pages += [reviewer.send(choice="stay").page, reviewer.open(1).page, reviewer.open(2).page]
        assert [page.status_code for page in pages] == [200, 200, 422, 200, 200, 404]
        assert f"{row['age']:.8g}" in pages[1].text and "colleague" not in "".join(map(markup, pages))
        assert {address.path for page in pages for address in links(page)} == {f"{audit}/review"}
        seen.append([markup(page).replace(model, "").replace(name, "") for page in pages])
    assert seen[0] == seen[1]


@pytest.mark.parametrize(
    ("model", "form", "outcome"),
    [
        ("animal", {"choice": ODD}, ODD),
        ("animal", {"choice": "blurred"}, "blurred"),
        ("animal", {"typed": " Dog "}, "dog"),
        ("tags", {"label-1": ODD, "typed": "dog; cat;"}, [ODD, "cat", "dog"]),
        ("tags", {"label-2": "cat", "none": "1"}, []),
        ("price", {"typed": "-1.5e1"}, "-15"),
        (
            "search",
            {"name-1": ODD, "value-1": "3", "name-2": "cat", "value-2": "0", "typed": "ox"},
            {ODD: 3, "ox": 1},
        ),
        ("search", {"name-1": ODD, "value-1": "3", "none": "1"}, []),
        (
            "chat",
            {"name-1": "fair", "value-1": "Yes", "name-2": "stars", "value-2": "4.5"},
            {"fair": 1, "stars": 4.5},
        ),
    ],
)
def test_each_task_has_its_form(office, model, form, outcome):
    audit = drawn(office, model, 2)
    reviewer = Reviewer(office, audit, ODD)
    id = reviewer.id
    assert "<img" not in markup(reviewer.page) + markup(reviewer.send(**form).page)
    given = stored(office, audit).review.answers[id][ODD]
    assert {"animal": str, "price": lambda text: f"{float(text):g}"}.get(model, json.loads)(given) == outcome
    assert "<img" not in markup(office.http.get(audit)) + markup(reviewer.open(1).page)


@pytest.mark.parametrize(
    ("model", "typed", "problem"),
    [("price", "tall", "'tall' is not a"), ("price", "inf", "'inf'"), ("tags", ";", "Give an answer")],
)
def test_an_unusable_answer_is_refused_and_stays_in_its_field(office, model, typed, problem):
    audit = drawn(office, model, 1)
    page = Reviewer(office, audit, "A").send(typed=typed, meant=typed).page
    assert (page.status_code, f'value="{typed}"' in page.text) == (422, True)
    assert problem in unescape(markup(page))
    assert stored(office, audit).review.answers == {}


def test_an_answer_outside_the_classes_is_asked_twice_and_counts_as_an_error(office):
    audit = drawn(office, "animal", 1, since="30d", until="8d")
    reviewer = Reviewer(office, audit, "A").send(typed="catt")
    assert "did you mean 'cat'?" in unescape(reviewer.page.text)
    assert stored(office, audit).review.answers == {}
    assert reviewer.send(typed="catt", meant="catt").row is None
    assert report(office, audit).metrics["accuracy"].value == 0


def test_reviewers_share_the_rows_and_a_tie_goes_to_a_third(office):
    audit = drawn(office, "churn", 4)
    first, second = (Reviewer(office, audit, name) for name in "AB")
    assert (first.row, second.row) == ("1", "2")
    assert (first.send(choice="stay").row, second.send(skip="1").row) == ("3", "4")
    assert Reviewer(office, audit, " a ").row == "3"
    assert (first.send(choice="stay").row, second.send(choice="stay").row) == ("2", None)
    first.send(choice="stay")
    second.open(3).send(choice="leave")
    assert texts(office.http.get(audit), "tr")[1:3] == ["A 3 0", "B 2 1"]
    assert (report(office, audit).tied, (third := Reviewer(office, audit, "C")).row) == (1, "3")
    assert (third.send(choice="leave").row, report(office, audit).labelled) == (None, 4)


def test_after_any_answers_corrections_and_skips_the_last_of_each_stands(office):
    audit, chance, last, edits = drawn(office, "churn", 3), random.Random(0), {}, 0
    reviewers = {name: Reviewer(office, audit, name, "every") for name in "AB"}
    for _ in range(15):
        name, answer = chance.choice("AB"), chance.choice(["stay", "leave", None])
        reviewer = reviewers[name].open(chance.randint(1, 3))
        edits += last.get((reviewer.id, name)) != answer
        last[reviewer.id, name] = answer
        reviewer.send(**{"choice": answer} if answer else {"skip": "1"})
        review = stored(office, audit).review
        found = {(id, name): given for id, its in review.answers.items() for name, given in its.items()}
        assert found | {(id, name): None for id, names in review.skipped.items() for name in names} == last
        assert all(review.answers.values()) and review.revision == edits


def test_the_command_line_sees_answers_at_once_and_forget_reaches_them(office):
    def run(*words):
        result = CliRunner().invoke(app, [*words, "--config", str(office.config)])
        assert result.exit_code == 0, result.output
        return result.stdout

    audit = run("audit", "draw", "--model", "mirror", "--size", "3").split()[-1].removesuffix("/review")
    reviewer = Reviewer(office, audit, "A")
    ids = [reviewer.id, reviewer.send(choice="stay").id]
    reviewer.send(skip="1")
    assert "1 of 3 rows labelled" in run("audit", "status", audit.rpartition("/")[2])
    run("forget", "--model", "mirror", "--id", ids[0], "--id", ids[1])
    review = stored(office, audit).review
    assert (review.answers, review.skipped) == ({}, {})
    assert reviewer.open(1).page.status_code == reviewer.send(choice="stay").page.status_code == 404


@pytest.mark.parametrize(
    ("form", "problem"),
    [
        ({"size": "many"}, "whole number"),
        ({"size": "0"}, "from 1 to"),
        ({"since": "1999-01-01", "until": "2000-01-01"}, "no stored"),
    ],
)
def test_a_draw_that_cannot_be_made_says_why(office, form, problem):
    answer = office.http.post("/models/churn/audits", data=form)
    assert (answer.status_code, problem in markup(answer)) == (400, True)


def test_an_audit_is_reached_only_through_its_own_model(office):
    audit = drawn(office, "price", 1).replace("price", "churn")
    assert office.http.get(audit).status_code == 404
    assert office.http.post(f"{audit}/review", data={"reviewer": "A"}).status_code == 404


@pytest.mark.long
def test_a_reviewer_whose_session_has_ended_signs_in_and_is_back_at_the_row(fleet):
    address = "models/fine/audits/audit-1/review?reviewer=A&row=7"
    answer = httpx.post(f"{fleet.url}/{address}", data={"choice": "stay"}, trust_env=False)
    assert (answer.status_code, f'value="{address}"' in unescape(answer.text)) == (401, True)
