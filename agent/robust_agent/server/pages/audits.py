"""A model's audits for their owner: drawing one, its progress and its result."""

from collections import Counter

from starlette.exceptions import HTTPException
from starlette.responses import Response

from robust_agent.core.errors import UserError
from robust_agent.core.times import BEGINNING, END, parse_window
from robust_agent.sections.audits import draw as drawing
from robust_agent.sections.audits import store
from robust_agent.sections.audits.hooks import full_reports
from robust_agent.sections.contents.audits import audit_block
from robust_agent.server.pages.visit import Visit, within_the_calendar
from robust_agent.store.database import Session
from robust_agent.values.problems import shown


def listing(visit: Visit, problem: str = "") -> Response:
    with visit.reading() as stored:
        reports = full_reports(stored.context, BEGINNING, END)
    task = visit.model.as_task()
    goals = [goal for goal in visit.model.goals if drawing.needs_labels(goal, task)]
    return visit.page(
        "audits_of_model.html",
        400 if problem else 200,
        reports=reports[::-1],
        metric=next((goal.metric for goal in goals if goal.of_class is None), task.leading[0]),
        goals=[goal.name for goal in goals],
        usual=drawing.USUAL_SIZE,
        most=drawing.MAX_SIZE,
        problem=problem,
    )


def draw(visit: Visit) -> Response:
    form = visit.form
    try:
        size = _size(form.get("size", "").strip())
        with visit.reading() as stored:
            window = parse_window(form.get("since", "7d"), form.get("until"), stored.context.clock)
            since, until = within_the_calendar(*window)
            report, _ = drawing.draw(stored.context, since, until, None, size=size, goal=form.get("goal"))
    except UserError as error:
        return listing(visit, str(error))
    visit.site.run_soon(visit.name)
    return visit.redirect(visit.links.to("audits", report.name))


def show(visit: Visit) -> Response:
    with visit.reading() as stored:
        audit = named(visit, stored.context.session)
        reports = full_reports(stored.context, audit.since, audit.until)
    report = next(report for report in reports if report.name == audit.name)
    skipped = Counter(name for names in audit.review.skipped.values() for name in names)
    return visit.page(
        "audit.html",
        audit=report,
        block=audit_block(report, visit.model, every_dispute=True),
        reviewers=[
            [name, f"{report.reviewers.get(name, 0):,}", f"{skipped[name]:,}"]
            for name in sorted({*report.reviewers, *skipped})
        ],
    )


def named(visit: Visit, session: Session) -> store.Audit:
    name = visit.request.path_params["id"]
    try:
        audit = store.named(session, name)
    except UserError:
        audit = None
    if not audit or audit.model != visit.name:
        raise HTTPException(404, f"{visit.name} has no audit named {shown(name)}")
    return audit


def _size(text: str) -> int | None:
    try:
        return int(text) if text else None
    except ValueError:
        raise UserError(f"the number of rows must be a whole number, not {shown(text)}") from None
